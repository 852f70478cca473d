"""The demo's three sources, written as a user's own folders would be, and their judge."""

import csv
import dataclasses
import json
import random
from collections.abc import Iterator, Sequence

from PIL import Image

from crossvqa.data.splits import GeneratedPair
from crossvqa.runtime import hosts, storage
from crossvqa.runtime.paths import Path
from crossvqa.scenes import language, world

_CAMERAS: dict[str, world.Camera] = {
    "clean": world.clean_camera,
    "blurred": world.blurred_camera,
    "night": world.night_camera,
}
_STYLES = {"clean": "terse", "blurred": "conversational"}
_QUESTIONS_PER_IMAGE = 4
_MANIFEST = "scenes.json"


@dataclasses.dataclass(frozen=True)
class Scenes:
    """How many images each drawn source has. `night` has only held-out ones."""

    train_images: int = 1500
    held_out_images: int = 100
    seed: int = 0

    def write(self, folder: Path) -> dict[str, Path]:
        """Draws the sources, unless they are there, and returns their folders by name."""
        if storage.read_manifest(folder / _MANIFEST).get("scenes") != storage.describe(self):
            self._draw(folder)
        return {name: folder / name for name in _CAMERAS}

    def judge(self, pairs: Sequence[GeneratedPair]) -> dict[str, float]:
        """The percentages of right answers, and of questions in the style asked for.

        A question that neither style would ask, word for word, fails both.
        """
        right = in_style = 0
        for pair in pairs:
            if meaning := language.understand(pair.question):
                _, scene = self._photograph(pair.image_source, pair.image_id)
                right += meaning.answer(scene) == pair.answers[0]
                in_style += meaning.style == _STYLES[pair.style]
        count = max(len(pairs), 1)
        return {"right_answers": 100 * right / count, "in_style": 100 * in_style / count}

    @hosts.on_lead
    def _draw(self, folder: Path) -> None:
        with storage.stage(folder, _MANIFEST, earlier=["*/*.png", "*/*.json"]) as draft:
            for name in _CAMERAS:
                self._write_source(name, draft / name)
            storage.write_manifest(draft / _MANIFEST, scenes=storage.describe(self))

    def _photograph(self, source: str, image_id: str) -> tuple[Image.Image, world.Scene]:
        # The truth is drawn again from the seed. It is never written where a model could read it.
        rng = random.Random(f"{self.seed} {source} {image_id}")
        return _CAMERAS[source](world.random_scene(rng), rng)

    def _image_ids(self, source: str) -> Iterator[str]:
        if source in _STYLES:
            yield from (f"train/{index:05d}.png" for index in range(self.train_images))
        yield from (f"val/{index:05d}.png" for index in range(self.held_out_images))

    def _write_source(self, source: str, folder: Path) -> None:
        rng = random.Random(f"{self.seed} {source}")
        rows, captions = [("image", "question", "answer")], {}
        for image_id in self._image_ids(source):
            image, scene = self._photograph(source, image_id)
            (folder / image_id).parent.mkdir(parents=True, exist_ok=True)
            image.save(folder / image_id, compress_level=1)
            if source in _STYLES:
                pairs = language.ask(scene, _STYLES[source], _QUESTIONS_PER_IMAGE, rng)
                rows += [(image_id, *pair) for pair in pairs]
            if source == "clean" and image_id.startswith("train"):
                captions[image_id] = ", ".join(f"a {t.color} {t.shape}" for t in scene)
        if captions:
            content = {
                "images": [{"id": name, "file_name": name} for name in captions],
                "annotations": [
                    {"id": n, "image_id": n, "caption": c} for n, c in captions.items()
                ],
            }
            (folder / "captions_train.json").write_text(json.dumps(content))
        if source in _STYLES:
            with open(folder / "questions.csv", "w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(rows)
