"""Plants faults in real questions and images, and asks whether `diagnose` names them.

Each trial divides a dataset's images at random into a home and a foreign source. Abroad, the model
then gets 80% of the planted questions wrong. A fault is found if the first three causes together
have a precision and a recall of 0.7.

The search's settings were chosen with `--develop` alone. That has other words and topics than the
judged trials, and no fault by a flaw or by a column.
"""

import argparse
import dataclasses
import json
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageEnhance, ImageFilter

from crossvqa.chat.queries import Query
from crossvqa.diagnosis.causes import Answered, find_causes
from crossvqa.diagnosis.question_set import Item, QuestionSet
from crossvqa.diagnosis.samples import Sampler
from crossvqa.diagnosis.scores import Scores
from crossvqa.runtime import paths
from crossvqa.text.english.grammar import split_singulars

FAILS, ENOUGH, SHARES = 0.8, 0.7, (0.05, 0.3)
DEVELOPMENT_TOPICS = {
    "animals": "animal dog cat bird horse cow sheep elephant bear zebra giraffe breed species pet",
    "food": "food eat dish pizza cake fruit vegetable meat sandwich bread meal dessert cheese cook",
    "vehicles": "vehicle car bus train truck plane airplane boat motorcycle bike bicycle aircraft",
    "sport": "sport game player ball tennis baseball ski skateboard surf frisbee team bat racket",
    "people": "man woman person boy girl child kid lady guy baby",
    "rooms": "room kitchen bathroom bed toilet couch table chair furniture sink wall floor desk",
}
TOPICS = {
    "clothes": "wear wearing worn shirt hat jacket tie dress shoe clothing uniform helmet glasses",
    "outdoors": "tree sky water grass beach ocean mountain snow weather cloud flower plant season",
    "places": "city country street building road sign town state place location store world",
    "history": "year century decade invented first old famous era originate founded popular",
    "devices": "computer laptop phone screen keyboard tv television remote device appliance clock",
}
FLAWS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(max(image.size) / 100)),
    "dark": lambda image: ImageEnhance.Brightness(image).enhance(0.35),
    "washed out": lambda image: ImageEnhance.Contrast(image).enhance(0.4),
    "overexposed": lambda image: ImageEnhance.Brightness(image).enhance(2.5),
    "noisy": lambda image: Image.blend(
        image, Image.effect_noise(image.size, 80).convert("RGB"), 0.2
    ),
    "small": lambda image: image.resize((96, 96)),
}


class Row(NamedTuple):
    item: Item
    reply: str


class Trial(NamedTuple):
    home: Sequence[Row]
    foreign: Sequence[Row]
    planted: set[str]


def read_lines(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def make_row(key: str, image: str, file: Path | None, one: dict[str, Any], reply: str) -> Row:
    query = Query("", image, file and str(file.resolve()), one["question"])
    return Row(Item(key, query, one["answers"]), reply)


def read_datasets(data: Path) -> dict[str, list[Row]]:
    """Two have a real model's replies. The one with images has a made-up model's."""
    folder = data / "predictions"
    said = {r["id"]: r["prediction"] for r in read_lines(folder / "okvqa_val/pica_gpt3.jsonl")}
    asked = read_lines(folder / "okvqa_val/references.jsonl")
    found = {"okvqa": [make_row(r["id"], r["image"], None, r, said[r["id"]]) for r in asked]}
    said = {r["id"]: r["prediction"] for r in read_lines(folder / "vizwiz_val/clip.jsonl")}
    found["vizwiz"] = []
    for r in json.loads((data / "vizwiz/Annotations/val.json").read_text()):
        r["answers"] = [one["answer"] for one in r["answers"]]
        found["vizwiz"].append(make_row(r["image"], r["image"], None, r, said[r["image"]]))
    found["vqa"], draw = [], random.Random(0)
    for r in read_lines(data / "vqa1_val/questions.jsonl"):
        skill = 0.8 if r["answers"][0] in ("yes", "no") else 0.55
        is_right = draw.random() < skill + random.Random(r["image"]).uniform(-0.2, 0.2)
        file, reply = data / "vqa1_val" / r["image"], r["answers"][0] if is_right else "zzz"
        found["vqa"].append(make_row(r["id"], file.name, file, r, reply))
    return found


def divide(rows: Sequence[Row], draw: random.Random, size: int) -> tuple[list[Row], list[Row]]:
    """Returns a home and a foreign source. Both get columns that mean nothing, as yet."""
    by_image = defaultdict(list)
    for row in rows:
        by_image[row.item.query.image_id].append(row)
    images, sides = draw.sample(sorted(by_image), len(by_image)), ([], [])
    for place, image in enumerate(images):
        columns = {
            "device": f"model {draw.randrange(12)}",
            "country": draw.choice("ABCDEFG"),
            "age": str(draw.randrange(16, 80)),
            "day": f"2026-{draw.randrange(1, 13):02}-{draw.randrange(1, 29):02}",
        }
        source = ("home", "foreign")[place % 2]
        for item, reply in by_image[image]:
            query = item.query._replace(image_source=source)
            item = dataclasses.replace(item, query=query, columns=columns)
            sides[place % 2].append(Row(item, reply))
    return sides[0][:size], sides[1][:size]


def select_words(rows: Sequence[Row], words: set[str]) -> set[str]:
    return {i.id for i, _ in rows if words & set(split_singulars(i.query.question))}


def draw_words(rows: Sequence[Row], draw: random.Random) -> set[str]:
    """Returns one to three words that are each in over 1.5% of the questions."""
    counts = Counter(w for i, _ in rows for w in set(split_singulars(i.query.question)))
    common = sorted(word for word, count in counts.items() if count > 0.015 * len(rows))
    while True:
        words = set(draw.sample(common, draw.randint(1, 3)))
        if SHARES[0] <= len(select_words(rows, words)) / len(rows) <= SHARES[1]:
            return words


def alter(rows: Sequence[Row], flaw: str, share: float) -> tuple[list[Row], set[str]]:
    folder, altered, planted = paths.find_user_cache() / "benchmarks" / flaw, [], set()
    folder.mkdir(parents=True, exist_ok=True)
    for item, reply in rows:
        if random.Random(flaw + item.query.image_id).random() < share:
            if not (file := folder / item.query.image_id).exists():
                FLAWS[flaw](Image.open(item.query.image_path).convert("RGB")).save(file, quality=85)
            item = dataclasses.replace(item, query=item.query._replace(image_path=str(file)))
            planted.add(item.id)
        altered.append(Row(item, reply))
    return altered, planted


def list_trials(
    data: Path, sets: dict[str, list[Row]], size: int, is_development: bool
) -> Iterator[tuple[str, str, Trial]]:
    """Yields each fault's kind, its name and its trial."""
    draw = random.Random(1 if is_development else 20)
    for name in [*sets] * (8 if is_development else 3):
        home, foreign = divide(sets[name], draw, size)
        words = draw_words(foreign, draw)
        yield (
            "words",
            f"{name}: {sorted(words)}",
            Trial(home, foreign, select_words(foreign, words)),
        )
    topics = [*DEVELOPMENT_TOPICS.items()] * 2 if is_development else TOPICS.items()
    captions = defaultdict(set)
    for one in json.loads((data / "coco_captions/annotations/captions_val2014.json").read_text())[
        "annotations"
    ]:
        captions[f"COCO_val2014_{one['image_id']:012}.jpg"] |= set(split_singulars(one["caption"]))
    for topic, text in topics:
        words = set(text.split())
        for name in ("okvqa", "vqa"):
            home, foreign = divide(sets[name], draw, size)
            yield "topic", f"{name}: {topic}", Trial(home, foreign, select_words(foreign, words))
        described = [row for row in sets["vqa"] if row.item.query.image_id in captions]
        home, foreign = divide(described, draw, size)
        planted = {i.id for i, _ in foreign if words & captions[i.query.image_id]}
        yield "subject", f"vqa: images captioned with {topic}", Trial(home, foreign, planted)
    if is_development:
        return
    for flaw in FLAWS:
        for share in (0.08, 0.2):
            home, foreign = divide(sets["vqa"], draw, size)
            yield "flaw", f"vqa: {flaw}", Trial(home, *alter(foreign, flaw, share))
    for name in sets:
        for fault, has_it in {
            "one device": lambda cells: cells["device"] == "model 3",
            "two countries": lambda cells: cells["country"] in "BF",
            "before March": lambda cells: cells["day"] < "2026-03",
        }.items():
            home, foreign = divide(sets[name], draw, size)
            planted = {item.id for item, _ in foreign if has_it(item.columns)}
            yield "column", f"{name}: {fault}", Trial(home, foreign, planted)


def find(trial: Trial, sampler: Sampler, draw: random.Random, fails: float = FAILS) -> list[Any]:
    said = {item.id: reply for item, reply in (*trial.home, *trial.foreign)}
    said |= {key: "zzz" for key in sorted(trial.planted) if draw.random() < fails}
    real = {"home": [row.item for row in trial.home], "foreign": [r.item for r in trial.foreign]}
    scores = Scores(QuestionSet({}, {}, real), said, "normalized")
    return find_causes(*(Answered(scores, items) for items in real.values()), sampler)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("--questions", type=int, default=1900, help="in each source")
    parser.add_argument("--trials", type=int, default=300, help="with no fault")
    parser.add_argument("--develop", action="store_true")
    given = parser.parse_args()
    sets, draw = read_datasets(given.data), random.Random(2 + given.develop)
    sampler, found = Sampler(None, [paths.find_user_cache() / "embeddings"]), defaultdict(list)
    for kind, name, trial in list_trials(given.data, sets, given.questions, given.develop):
        if not SHARES[0] <= (share := len(trial.planted) / len(trial.foreign)) <= SHARES[1]:
            continue
        causes = find(trial, sampler, draw)[:3]
        named = {item.id for cause in causes for item in cause.items}
        precision, recall = (
            len(named & trial.planted) / max(len(x), 1) for x in (named, trial.planted)
        )
        found[kind].append(min(precision, recall) >= ENOUGH)
        said = "; ".join(cause.name for cause in causes)
        print(f"{name} ({share:.0%}): {precision:.2f}, {recall:.2f}: {said}", file=sys.stderr)
    false = defaultdict(list)
    for number in range(given.trials):
        home, foreign = divide([*sets.values()][number % len(sets)], draw, given.questions)
        # In every other trial, a third of all foreign answers go wrong, whatever they are about.
        spread = {row.item.id for row in foreign} if number % 2 else set()
        causes = find(Trial(home, foreign, spread), sampler, draw, 1 / 3)
        false["even drop" if spread else "no drop"].append(bool(causes))
    counts = ({k: f"{sum(x)} of {len(x)}" for k, x in own.items()} for own in (found, false))
    print(
        json.dumps(dict(zip(("found", "named with none planted"), counts, strict=True)), indent=1)
    )


if __name__ == "__main__":
    main()
