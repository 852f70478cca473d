"""Measures the gate, and the accuracy that a review of traffic gives, on real models' replies.

Traffic: VizWiz's answers are hidden, and 200 are then shown, as the review chooses them or at
random. The gate: each question's two replies, from two real models, are dealt at random to a
baseline and to a model, which are then equal. Some of the model's right answers are then spoilt.
"""

import argparse
import dataclasses
import json
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

from crossvqa.chat.queries import Query
from crossvqa.diagnosis import gate
from crossvqa.diagnosis.question_set import Item, QuestionSet
from crossvqa.diagnosis.scores import Scores
from crossvqa.metrics.accuracy import mark
from crossvqa.metrics.intervals import to_intervals
from crossvqa.review import traffic

LABELS, GATED, LOSS, RULE = 200, 1000, 5, "normalized"
PAIRS = [("clip", "clip_multimodal"), ("clip", "frozen_vilt2"), ("clip", "zero_shot_git_large")]
Replies = Mapping[str, str]


def read_vizwiz(data: Path) -> tuple[list[Item], dict[str, Replies]]:
    items = [
        Item(
            one["image"],
            Query("vizwiz", one["image"], None, one["question"], image_key=one["image"]),
            [answer["answer"] for answer in one["answers"]],
        )
        for one in json.loads((data / "vizwiz/Annotations/val.json").read_text())
    ]
    models = {
        file.stem: {r["id"]: r["prediction"] for r in map(json.loads, file.open())}
        for file in sorted((data / "predictions/vizwiz_val").glob("*.jsonl"))
    }
    return items, models


def try_traffic(
    items: Sequence[Item], known: Mapping[str, Replies], trials: int, is_random: bool = False
) -> dict[str, dict[str, float]]:
    """Returns, for each of the models that a run knows, the coverage and the mean width."""
    hidden = [dataclasses.replace(item, answers=()) for item in items]
    asked = QuestionSet({}, {}, {}, traffic={"vizwiz": hidden})
    models = [Scores(asked, replies, RULE) for replies in known.values()]
    plan = traffic.make_plan(hidden, [] if is_random else models)
    offered = {one.query.image_id: plan.strata.get(one.id, -1) for one in plan.order(hidden)}
    sizes, draw = list(offered.values())[:LABELS], random.Random(0)
    members = {one: [item for item in items if offered[item.id] == one] for one in set(sizes)}
    truth = {
        n: fmean(mark(r[i.id], i.to_question(), RULE) for i in items) for n, r in known.items()
    }
    found = {name: [] for name in known}
    for _ in range(trials):
        shown = [
            item for one, own in members.items() for item in draw.sample(own, sizes.count(one))
        ]
        answered = dataclasses.replace(asked, real={"vizwiz": shown}, strata=offered)
        vars(answered)["resamplers"] = asked.resamplers  # They are the same, and slow to make.
        for name, replies in known.items():
            found[name].append(
                to_intervals(Scores(answered, replies, RULE).estimate_accuracy(shown))
            )
    return {
        name: {
            "covered": fmean(one["low"] <= truth[name] <= one["high"] for one in own),
            "width": fmean(one["high"] - one["low"] for one in own),
        }
        for name, own in found.items()
    }


def try_gate(items: Sequence[Item], pair: Sequence[Replies], trials: int) -> dict[str, float]:
    """Returns how often the gate fails. There are two sources, and any loss is on one of them."""
    draw, failed = random.Random(0), {"equal": 0, "worse": 0}
    for _ in range(trials):
        chosen = draw.sample(items, 2 * GATED)
        moved = [dataclasses.replace(i, query=i.query._replace(image_source="b")) for i in chosen]
        asked = QuestionSet({}, {}, {"vizwiz": chosen[:GATED], "b": moved[GATED:]})
        dealt = {item.id: draw.sample([one[item.id] for one in pair], 2) for item in chosen}
        before, now = ({key: both[side] for key, both in dealt.items()} for side in (0, 1))
        accuracy = fmean(mark(now[i.id], i.to_question(), RULE) for i in chosen[:GATED])
        spoilt = {item.id: "zzz" for item in chosen[:GATED] if draw.random() < LOSS / accuracy}
        for name, replies in (("equal", now), ("worse", now | spoilt)):
            with mock.patch.object(gate, "find_causes", return_value=[]):  # They decide nothing.
                found = gate.compare_with_baseline(
                    Scores(asked, replies, RULE), "", before, 0, None
                )
            failed[name] += found["regressed"]
    differ = (
        abs(mark(pair[0][i.id], i.to_question()) - mark(pair[1][i.id], i.to_question()))
        for i in items
    )
    return {"marks differ by": fmean(differ)} | {name: n / trials for name, n in failed.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("--trials", type=int, default=500)
    given = parser.parse_args()
    items, models = read_vizwiz(given.data)
    alone = (try_traffic(items, {name: one}, given.trials) for name, one in models.items())
    found: dict[str, Any] = {
        "random": try_traffic(items, models, given.trials, is_random=True),
        "chosen for one model": {name: one for own in alone for name, one in own.items()},
        "chosen for all": try_traffic(items, models, given.trials),
        "gate": {
            " and ".join(p): try_gate(items, [*map(models.get, p)], given.trials) for p in PAIRS
        },
    }
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
