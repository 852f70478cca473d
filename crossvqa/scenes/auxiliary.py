"""A small drawn task of each auxiliary kind, in the layouts of GQA, RefCOCOg and VCR."""

import itertools
import json
import pickle
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

from crossvqa.data.example import NUM_CHOICES
from crossvqa.runtime import hosts, storage
from crossvqa.runtime.paths import Path
from crossvqa.scenes import world
from crossvqa.scenes.sources import Scenes
from crossvqa.scenes.world import COLORS, SHAPES, SIDE, Thing

_MANIFEST = "scenes.json"


class _Drawn(NamedTuple):
    """A thing in an image. `number` is unique in its source."""

    number: int
    image: int
    part: str
    thing: Thing


def write_auxiliary(scenes: Scenes, folder: Path) -> dict[str, Path]:
    """Draws the sources, unless they are there, and returns their folders by name."""
    if storage.read_manifest(folder / _MANIFEST).get("scenes") != storage.describe(scenes):
        _draw(scenes, folder)
    return {name: folder / name for name in _WRITERS}


@hosts.on_lead
def _draw(scenes: Scenes, folder: Path) -> None:
    with storage.stage(folder, _MANIFEST) as draft:
        for name, write in _WRITERS.items():
            (draft / name / "images").mkdir(parents=True)
            rng = random.Random(f"{scenes.seed} {name}")
            write(draft / name, list(_things(scenes, draft / name / "images", rng)), rng)
        storage.write_manifest(draft / _MANIFEST, scenes=storage.describe(scenes))


def _things(scenes: Scenes, folder: Path, rng: random.Random) -> Iterator[_Drawn]:
    parts = ["train"] * scenes.train_images + ["val"] * scenes.held_out_images
    numbers = itertools.count()
    for index, part in enumerate(parts):
        image, scene = world.clean_camera(world.random_scene(rng), rng)
        image.save(folder / f"{index}.png", compress_level=1)
        yield from (_Drawn(next(numbers), index, part, thing) for thing in scene)


def _gqa(folder: Path, drawn: list[_Drawn], rng: random.Random) -> None:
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


def _refcocog(folder: Path, drawn: list[_Drawn], rng: random.Random) -> None:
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


def _vcr(folder: Path, drawn: list[_Drawn], rng: random.Random) -> None:
    def choices(kind: str, right: str, others: set[str], *wording: str) -> dict[str, Any]:
        names = rng.sample(sorted(others - {right}), NUM_CHOICES - 1)
        names.insert(label := rng.randrange(NUM_CHOICES), right)
        return {f"{kind}_choices": [[*wording, name] for name in names], f"{kind}_label": label}

    parts: dict[str, list[dict[str, Any]]] = {"train": [], "val": []}
    for _, image, part, thing in drawn:
        parts[part].append(
            {
                "img_fn": f"images/{image}.png",
                "objects": ["thing"],
                "question": ["What", "is", "the", thing.color, [0], "?"],
                **choices("answer", thing.shape, set(SHAPES), "it", "is", "a"),
                **choices("rationale", thing.color, set(COLORS), "it", "is"),
            }
        )
    for part, records in parts.items():
        storage.write_lines(folder / f"{part}.jsonl", records)


_WRITERS = {"gqa": _gqa, "refcocog": _refcocog, "vcr": _vcr}
