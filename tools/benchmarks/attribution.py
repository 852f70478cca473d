"""How well `diagnose` divides a drop from predictions, where the true division is known.

The data has a model's answers to two styles of question about the same images, sharp and blurred.
A case gives two sources their own images, each with a mix of conditions, styles and subjects.
"""

import argparse
import dataclasses
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFilter
from tabulate import tabulate

from crossvqa.chat.queries import Query
from crossvqa.diagnosis.division import Evidence
from crossvqa.diagnosis.question_set import Item, QuestionSet, count_images
from crossvqa.diagnosis.real_drop import divide_real_drop
from crossvqa.diagnosis.samples import Sampler
from crossvqa.diagnosis.scores import Scores
from crossvqa.metrics.accuracy import Question, mark
from crossvqa.metrics.intervals import to_intervals
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path
from crossvqa.vision.blobs import Blobs
from crossvqa.vision.owlvit import OwlVit
from crossvqa.vision.siglip import SiglipVectors

NETWORKS = {
    "usual": None,
    "siglip_128": SiglipVectors(image_size=128),
    "siglip_224": SiglipVectors(image_size=224),
    "owlvit": OwlVit(image_size=224, num_regions=1),
    "blobs": Blobs(),
}
_INDOORS = "sofa bed toilet sink oven refrigerator laptop television plate cup pizza cake".split()
_OUTDOORS = "car bus train airplane boat tree sky grass snow road giraffe surfboard".split()
_PARTS = ("image", "language")


class Mix(NamedTuple):
    """A source's shares of each. With no share of `indoors`, it takes subjects as they come."""

    blurred: float = 0
    knowledge: float = 0
    indoors: float | None = None


class Case(NamedTuple):
    """`is_planted` makes the model wrong about half of the indoor images."""

    home: Mix
    foreign: Mix
    is_planted: bool = False

    @property
    def has_unchanged_side(self) -> bool:
        same_images = self.home._replace(knowledge=0) == self.foreign._replace(knowledge=0)
        return same_images or self.home.knowledge == self.foreign.knowledge


CASES = {
    "no shift": Case(Mix(), Mix()),
    "no shift, mixed sources": Case(Mix(0.5, 0.5), Mix(0.5, 0.5)),
    "questions": Case(Mix(), Mix(0, 1)),
    "half the questions": Case(Mix(), Mix(0, 0.5)),
    "blur": Case(Mix(), Mix(1, 0)),
    "half blurred": Case(Mix(), Mix(0.5, 0)),
    "part of each": Case(Mix(0.2, 0.2), Mix(0.7, 0.7)),
    "half blurred, questions": Case(Mix(), Mix(0.5, 1)),
    "blur, half the questions": Case(Mix(), Mix(1, 0.5)),
    "blur, a fifth of the questions": Case(Mix(), Mix(1, 0.2)),
    "blur, questions": Case(Mix(), Mix(1, 1)),
    "subjects": Case(Mix(indoors=0.1), Mix(indoors=0.7)),
    "subjects, planted": Case(Mix(indoors=0.1), Mix(indoors=0.7), True),
    "other subjects, planted": Case(Mix(indoors=0), Mix(indoors=1), True),
    "subjects, planted, questions": Case(Mix(indoors=0.1), Mix(0, 1, 0.7), True),
}


@dataclasses.dataclass(frozen=True)
class Known:
    """
    Attributes:
        rows: By image, and whether it is blurred, and whether the style is `knowledge`.
        files: By image, and whether it is blurred.
    """

    rows: Mapping[tuple[str, bool, bool], Sequence[Mapping[str, Any]]]
    files: Mapping[tuple[str, bool], str]
    indoors: frozenset[str] = frozenset()

    @classmethod
    def read(cls, folder: Path, cache: Path, half: str) -> "Known":
        rows = defaultdict(list)
        for row in storage.read_lines(folder / "blip.jsonl"):
            rows[row["image"], row["condition"] == "blurred", row["style"] == "knowledge"] += [row]
        images = sorted(
            {key[0] for key in rows}, key=lambda i: storage.hash_to_fraction(f"half {i}")
        )
        files = {}
        (cache / "blurred").mkdir(parents=True, exist_ok=True)
        for name in {"tune": images[::2], "report": images[1::2], "all": images}[half]:
            if not (blurred := cache / "blurred" / f"{Path(name).stem}.jpg").exists():
                image = Image.open(folder / name).convert("RGB")
                image.filter(ImageFilter.GaussianBlur(max(image.size) / 40)).save(
                    blurred, quality=90
                )
            files |= {(name, False): str(folder / name), (name, True): str(blurred)}
        return cls(rows, files)

    @property
    def images(self) -> list[str]:
        return [image for image, is_blurred in self.files if not is_blurred]

    def label_subjects(self, cache: Path) -> "Known":
        """A detector's regions say which images are indoors. No embedding has a part in that."""
        detector, found = OwlVit(image_size=480), storage.read_manifest(cache / "indoors.json")
        new = [image for image in self.images if image not in found]
        for start in range(0, len(new), detector.batch_size):
            batch = new[start : start + detector.batch_size]
            opened = (Image.open(self.files[image, False]).convert("RGB") for image in batch)
            features = detector.featurize(np.stack([one.resize((480, 480)) for one in opened]))
            regions = np.stack([one.regions for one in features])
            inside, outside = (
                detector.score_regions(regions, things).max(axis=1).sum(axis=1)
                for things in (_INDOORS, _OUTDOORS)
            )
            found |= zip(batch, (inside > outside).tolist(), strict=True)
            storage.write_manifest(cache / "indoors.json", **found)
        return dataclasses.replace(self, indoors=frozenset(filter(found.get, self.images)))

    def predict(self, row: Mapping[str, Any], case: Case) -> str:
        is_hit = row["image"] in self.indoors and storage.hash_to_fraction(row["image"] + "!") < 0.5
        return "nothing at all" if case.is_planted and is_hit else row["prediction"]

    def find_truth(self, case: Case) -> dict[str, float]:
        """Returns the parts over all the images, as the mean of the two orders."""
        totals = {
            key: (sum(self._mark(row, case) for row in self.rows[key]), len(self.rows[key]))
            for key in self.rows
            if key[:2] in self.files
        }
        usual = len(self.indoors) / len(self.images)

        def accuracy(images: Mix, questions: Mix) -> float:
            def weigh(image: str, is_blurred: bool, is_knowledge: bool) -> float:
                weight = _chance(is_blurred, images.blurred)
                weight *= _chance(is_knowledge, questions.knowledge)
                if images.indoors is None:
                    return weight
                is_indoors = image in self.indoors
                return weight * _chance(is_indoors, images.indoors) / _chance(is_indoors, usual)

            points, count = sum(weigh(*key) * np.array(total) for key, total in totals.items())
            return points / count

        (hh, hf), (fh, ff) = ([accuracy(p, s) for s in case[:2]] for p in case[:2])
        image = (hh - fh + hf - ff) / 2
        return {"image": image, "language": hh - ff - image}

    def draw(self, case: Case, rng: np.random.Generator) -> Scores:
        """Returns two sources that share no image, and are as large as that allows."""
        real, predictions = defaultdict(list), {}
        for source, mix, images in zip(
            ("home", "foreign"), case, self._deal(case, rng), strict=False
        ):
            for image in images:
                is_blurred, is_knowledge = map(bool, rng.random(2) < mix[:2])
                for number, row in enumerate(self.rows[image, is_blurred, is_knowledge]):
                    query = Query(source, image, self.files[image, is_blurred], row["question"])
                    real[source].append(Item(f"{source}/{image}/{number}", query, row["answers"]))
                    predictions[real[source][-1].id] = self.predict(row, case)
        return Scores(QuestionSet({}, {}, real), predictions, "normalized")

    def _deal(self, case: Case, rng: np.random.Generator) -> list[list[str]]:
        images = rng.permutation(self.images).tolist()
        if case.home.indoors is None or case.foreign.indoors is None:
            return [images[::2], images[1::2]]
        inside, outside = ([i for i in images if (i in self.indoors) == x] for x in (True, False))
        shares = (case.home.indoors, case.foreign.indoors)
        size = int(min(len(inside) / sum(shares), len(outside) / (2 - sum(shares)))) - 1
        counts = [round(share * size) for share in shares]
        return [
            [inside.pop() for _ in range(count)] + [outside.pop() for _ in range(size - count)]
            for count in counts
        ]

    def _mark(self, row: Mapping[str, Any], case: Case) -> float:
        question = Question(row["question"], tuple(row["answers"]), (), None)
        return mark(self.predict(row, case), question, "normalized")


def measure_case(known: Known, case: Case, sampler: Sampler, draws: int) -> dict[str, Any]:
    """Returns the shares in percent, and the errors in points over the draws that were divided."""
    truth, rng = known.find_truth(case), np.random.default_rng(0)
    errors, covered, wrong, drops, overlaps = [], [], [], [], []
    for _ in range(draws):
        scores = known.draw(case, rng)
        found = divide_real_drop(scores, "home", "foreign", Evidence(sampler))
        assert found
        overlaps.append(found.divisions["reweighted"].overlap)
        if found.evidence:
            parts = to_intervals(vars(found.parts))
            errors.append([parts[part]["value"] - truth[part] for part in _PARTS])
            covered.append([parts[p]["low"] <= truth[p] <= parts[p]["high"] for p in _PARTS])
            wrong.append(bool(found.costlier) and truth[str(found.costlier)] <= min(truth.values()))
            drops.append(found.drop[0] - sum(truth.values()))
    figures = {
        "images": count_images(scores.question_set.real["home"]),
        "truth": truth,
        "has_unchanged_side": case.has_unchanged_side,
        "overlap": 100 * np.mean(overlaps),
        "divided": 100 * len(errors) / draws,
    }
    if not errors:
        return figures
    by_part = {
        "mean_error": np.mean(errors, axis=0),
        "absolute_error": np.mean(np.abs(errors), axis=0),
        "covered": 100 * np.mean(covered, axis=0),
    }
    figures |= {key: dict(zip(_PARTS, x.tolist(), strict=True)) for key, x in by_part.items()}
    return figures | {"wrong": 100 * np.mean(wrong), "drop_error": np.mean(np.abs(drops))}


def _chance(is_so: bool, share: float) -> float:
    return share if is_so else 1 - share


def _spell(figure: Any) -> str:
    if isinstance(figure, dict):
        return " / ".join(map(_spell, figure.values()))
    return "-" if figure is None else f"{figure:z.1f}".removesuffix(".0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="known_answers, among the public data")
    parser.add_argument("--half", choices=("tune", "report", "all"), default="report")
    parser.add_argument("--network", choices=NETWORKS, default="usual")
    parser.add_argument("--draws", type=int, default=100, help="of each case")
    parser.add_argument("--cache", type=Path, default=paths.find_user_cache() / "attribution")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    known = Known.read(given.folder, given.cache, given.half).label_subjects(given.cache)
    sampler = Sampler(NETWORKS[given.network], [given.cache / "embeddings"])
    found = {name: measure_case(known, case, sampler, given.draws) for name, case in CASES.items()}
    if given.json:
        print(json.dumps(found))
        return
    keys = "images truth overlap divided mean_error absolute_error drop_error covered wrong".split()
    rows = [[name, *(_spell(one.get(key)) for key in keys)] for name, one in found.items()]
    print("Two figures in a cell are the images' and the questions'.")
    print(tabulate(rows, ["case", *keys], disable_numparse=True))


if __name__ == "__main__":
    main()
