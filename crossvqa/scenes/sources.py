"""Writes the drawn world as sources.

The demo's three are laid out as a user's own folders would be. The three small auxiliary tasks have
the layouts of GQA, RefCOCOg and VCR.
"""

import csv
import dataclasses
import itertools
import json
import pickle
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from PIL import Image

from crossvqa.data.example import NUM_CHOICES
from crossvqa.data.splits import GeneratedPair
from crossvqa.runtime import hosts, storage
from crossvqa.runtime.paths import Path
from crossvqa.scenes import world
from crossvqa.scenes.world import COLORS, SHAPES, SIDE, Thing

_CAMERAS: dict[str, world.Camera] = {
    "clean": world.photograph_clean,
    "blurred": world.photograph_blurred,
    "night": world.photograph_at_night,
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
        """Returns the percentages of right answers, and of questions in the style asked for.

        A question that neither style would ask, word for word, fails both.
        """
        right = in_style = 0
        for pair in pairs:
            if meaning := world.understand(pair.question):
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
        return _CAMERAS[source](world.make_scene(rng), rng)

    def _list_image_ids(self, source: str) -> Iterator[str]:
        if source in _STYLES:
            yield from (f"train/{index:05d}.png" for index in range(self.train_images))
        yield from (f"val/{index:05d}.png" for index in range(self.held_out_images))

    def _write_source(self, source: str, folder: Path) -> None:
        rng = random.Random(f"{self.seed} {source}")
        rows, captions = [("image", "question", "answer")], {}
        for image_id in self._list_image_ids(source):
            image, scene = self._photograph(source, image_id)
            (folder / image_id).parent.mkdir(parents=True, exist_ok=True)
            image.save(folder / image_id, compress_level=1)
            if source in _STYLES:
                pairs = world.ask(scene, _STYLES[source], _QUESTIONS_PER_IMAGE, rng)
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


class _DrawnThing(NamedTuple):
    """A thing in an image. `number` is unique in its source."""

    number: int
    image: int
    part: str
    thing: Thing


def write_auxiliary(scenes: Scenes, folder: Path) -> dict[str, Path]:
    """Draws the auxiliary tasks, unless they are there, and returns their folders by name."""
    if storage.read_manifest(folder / _MANIFEST).get("scenes") != storage.describe(scenes):
        _draw_auxiliary(scenes, folder)
    return {name: folder / name for name in _WRITERS}


@hosts.on_lead
def _draw_auxiliary(scenes: Scenes, folder: Path) -> None:
    with storage.stage(folder, _MANIFEST) as draft:
        for name, write in _WRITERS.items():
            (draft / name / "images").mkdir(parents=True)
            rng = random.Random(f"{scenes.seed} {name}")
            write(draft / name, list(_draw_things(scenes, draft / name / "images", rng)), rng)
        storage.write_manifest(draft / _MANIFEST, scenes=storage.describe(scenes))


def _draw_things(scenes: Scenes, folder: Path, rng: random.Random) -> Iterator[_DrawnThing]:
    parts = ["train"] * scenes.train_images + ["val"] * scenes.held_out_images
    numbers = itertools.count()
    for index, part in enumerate(parts):
        image, scene = world.photograph_clean(world.make_scene(rng), rng)
        image.save(folder / f"{index}.png", compress_level=1)
        yield from (_DrawnThing(next(numbers), index, part, thing) for thing in scene)


def _write_gqa(folder: Path, drawn: list[_DrawnThing], rng: random.Random) -> None:
    parts: dict[str, dict[str, Any]] = {"train": {}, "val": {}}
    for number, image, part, thing in drawn:
        question, answer = rng.choice(
            [
                (f"Which color is this {thing.shape}?", thing.color),
                (f"What is the shape of the {thing.color} thing?", thing.shape),
                (f"On which side is the {thing.color} {thing.shape}?", thing.side),
            ]
        )
        record = {"imageId": str(image), "question": question, "answer": answer}
        parts[part][f"{number:08d}"] = record
    for part, questions in parts.items():
        (folder / f"{part}_balanced_questions.json").write_text(json.dumps(questions))


def _write_refcocog(folder: Path, drawn: list[_DrawnThing], rng: random.Random) -> None:
    refs, annotations = [], []
    for number, image, part, t in drawn:
        text = rng.choice([f"the {t.color} thing", f"the {t.shape}", f"the {t.color} {t.shape}"])
        sentences = [{"sent_id": number, "sent": text}]
        refs.append({"ann_id": number, "image_id": image, "split": part, "sentences": sentences})
        box = [SIDE * x for x in (t.x - t.radius, t.y - t.radius, 2 * t.radius, 2 * t.radius)]
        annotations.append({"id": number, "image_id": image, "bbox": box})
    images = [{"id": n, "width": SIDE, "height": SIDE} for n in range(drawn[-1].image + 1)]
    instances = {"images": images, "annotations": annotations}
    (folder / "instances.json").write_text(json.dumps(instances))
    (folder / "refs(umd).p").write_bytes(pickle.dumps(refs, protocol=2))


def _write_vcr(folder: Path, drawn: list[_DrawnThing], rng: random.Random) -> None:
    def offer(kind: str, right: str, others: set[str], *wording: str) -> dict[str, Any]:
        names = rng.sample(sorted(others - {right}), NUM_CHOICES - 1)
        label = rng.randrange(NUM_CHOICES)
        names.insert(label, right)
        return {f"{kind}_choices": [[*wording, name] for name in names], f"{kind}_label": label}

    parts: dict[str, list[dict[str, Any]]] = {"train": [], "val": []}
    for _, image, part, thing in drawn:
        parts[part].append(
            {
                "img_fn": f"images/{image}.png",
                "objects": ["thing"],
                "question": ["What", "is", "the", thing.color, [0], "?"],
                **offer("answer", thing.shape, set(SHAPES), "it", "is", "a"),
                **offer("rationale", thing.color, set(COLORS), "it", "is"),
            }
        )
    for part, records in parts.items():
        storage.write_lines(folder / f"{part}.jsonl", records)


_WRITERS = {"gqa": _write_gqa, "refcocog": _write_refcocog, "vcr": _write_vcr}
