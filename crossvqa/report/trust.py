"""Whether to trust the grid for one model, as a few checks that a reader can follow."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from crossvqa.diagnosis import caveats, findings
from crossvqa.diagnosis.question_set import QuestionSet
from crossvqa.errors import first_few
from crossvqa.metrics.intervals import excludes_zero
from crossvqa.report import fidelity

Result = Mapping[str, Any]
State = Literal["yes", "no", "not known"]

# Two drops count as alike if the interval of their difference is within so many points of 0.
_CLOSE = 10


@dataclasses.dataclass(frozen=True)
class Check:
    question: str
    state: State
    reason: str


def checks(result: Result, question_set: QuestionSet, study: Result | None) -> list[Check]:
    """`study` is the fidelity study's result, if it was run."""
    found = [
        Check("Do the generated questions show the real drop?", *_real_drop(result, question_set)),
        Check("Are their answers right?", *_answers(result, question_set)),
        Check("Are there enough images?", *_size(result)),
        Check("Is the test fair to this model?", *_fairness(result, question_set)),
    ]
    if study:
        states: dict[bool | None, State] = {True: "yes", False: "no", None: "not known"}
        state = states[fidelity.meets_aim(study)]
        found.append(Check("Do they predict real accuracy?", state, fidelity.verdict(study)))
    return found


def verdict(found: Sequence[Check]) -> tuple[State, str]:
    states, division = [check.state for check in found], "the division into images and questions"
    if failed := states.count("no"):
        return "no", f"Do not trust {division} yet: the grid fails {failed} of {len(found)} checks."
    if unknown := states.count("not known"):
        open_checks = f"{unknown} of the grid's {len(found)} checks could not be settled"
        return "not known", f"Trust {division} with care: {open_checks}, and none failed."
    return "yes", f"You can trust {division}: the grid passes all {len(found)} checks."


def _real_drop(result: Result, question_set: QuestionSet) -> tuple[State, str]:
    excess = {name: real["excess"] for name, real in result["real"].items() if real["excess"]}
    if missed := [name for name, gap in excess.items() if excludes_zero(gap)]:
        return "no", f"The two drops clearly differ on {first_few(missed)}."
    if not excess:
        return "not known", "That needs people's questions and answers, at home and elsewhere."
    if question_set.is_reworded:
        return "not known", "They reword the real questions, so the two drops agree by design."
    if loose := [name for name, gap in excess.items() if max(-gap["low"], gap["high"]) > _CLOSE]:
        return "not known", f"The two may differ by over {_CLOSE} points on {first_few(loose)}."
    others = [name for name in findings.foreign_sources(result) if name not in excess]
    unchecked = f" There is no real drop to compare on {first_few(others)}." * bool(others)
    return "yes", f"The two are within {_CLOSE} points on {first_few(excess)}.{unchecked}"


def _answers(result: Result, question_set: QuestionSet) -> tuple[State, str]:
    if result["estimator"] == "prediction_powered":
        reviewed = sum(split["reviewed"] for split in result["splits"].values())
        return "yes", f"People reviewed {reviewed:,}, and the figures are corrected for the errors."
    known = "Nobody has reviewed them."
    if any(split["reviewed"] for split in result["splits"].values()):
        known = "The reviews so far cannot correct every split."
    if question_set.is_reworded:
        known += " They are people's answers, but a rewording can change what is asked."
    return "not known", f"{known} `crossvqa review` settles it."


def _size(result: Result) -> tuple[State, str]:
    sizes = [group["images"] for group in caveats.question_groups(result).values()]
    if small := sum(size < caveats.FEW_IMAGES for size in sizes):
        return "no", (
            f"{small} of the {len(sizes)} sets of questions have under {caveats.FEW_IMAGES} "
            f"images. The smallest has {min(sizes)}."
        )
    return "yes", f"Every set of questions has {min(sizes):,} or more."


def _fairness(result: Result, question_set: QuestionSet) -> tuple[State, str]:
    sources = findings.foreign_sources(result)
    is_uneven = any(findings.uneven_failures(result, source) for source in sources)
    is_wordy = any(caveats.of_wordiness(result))
    found = [
        *caveats.of_writer(result, question_set),
        *caveats.of_filter_model(result),
        *["It failed to answer more often in some splits, which can hide a drop."] * is_uneven,
        *["Many answers are too long to match, which can pose as a shift."] * is_wordy,
        *caveats.of_checks(result),
    ]
    if found:
        return "no", found[0] + f" The details have {len(found) - 1} more." * (len(found) > 1)
    return "yes", "No guard found a cause other than the two shifts."
