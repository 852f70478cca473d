"""Whether to trust one model's parts, as a few checks on the evidence that gave them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from crossvqa.diagnosis import caveats, findings
from crossvqa.diagnosis.question_set import MIN_IMAGES, QuestionSet
from crossvqa.errors import list_some
from crossvqa.metrics.intervals import excludes_zero
from crossvqa.report import fidelity

Result = Mapping[str, Any]
State = Literal["yes", "no", "not known"]

# Two drops count as alike if the interval of their difference is within so many points of 0.
_CLOSE = 10
_MANY_CUT_OFF = 0.02


@dataclasses.dataclass(frozen=True)
class Check:
    question: str
    state: State
    reason: str
    is_undivided: bool = False

    @property
    def answer(self) -> str:
        return "Not wholly" if self.is_undivided else self.state.capitalize()


def checks(result: Result, question_set: QuestionSet, study: Result | None) -> list[Check]:
    """`study` is the fidelity study's result, if it was run."""
    is_generated = findings.rests_on_grid(result)
    found = [
        _check_division(name, reason, not real["parts"]["language"])
        for name, real in result["real"].items()
        if (reason := findings.explain_evidence(result, name))
    ]
    if is_generated:
        found += [
            Check("Do the generated questions show the real drop?", *_real_drop(result)),
            Check("Are their answers right?", *_answers(result)),
        ]
    found += [
        Check("Are there enough images?", *_size(result)),
        Check("Is the test fair to this model?", *_fairness(result, question_set, is_generated)),
    ]
    if study and is_generated:
        states: dict[bool | None, State] = {True: "yes", False: "no", None: "not known"}
        state = states[fidelity.meets_aim(study)]
        found.append(Check("Do the splits predict real accuracy?", state, fidelity.verdict(study)))
    return found


def verdict(found: Sequence[Check]) -> tuple[State, str]:
    states, division = [check.state for check in found], "the division into images and questions"
    if failed := states.count("no"):
        return "no", f"Do not trust {division} yet: it fails {failed} of {len(found)} checks."
    unknown = [check for check in found if check.state == "not known"]
    if not unknown:
        return "yes", f"You can trust {division}: it passes all {len(found)} checks."
    if all(check.is_undivided for check in unknown):
        return "not known", "You can trust these figures. What nothing divides is “both together”."
    open_checks = f"{len(unknown)} of its {len(found)} checks could not be settled"
    return "not known", f"Trust {division} with care: {open_checks}, and none failed."


def _check_division(source: str, reason: str, is_undivided: bool) -> Check:
    state: State = "not known" if is_undivided else "yes"
    return Check(f"Could the drop on {source} be divided?", state, reason, is_undivided)


def _real_drop(result: Result) -> tuple[State, str]:
    excess = {name: real["excess"] for name, real in result["real"].items() if real["excess"]}
    if missed := [name for name, gap in excess.items() if excludes_zero(gap)]:
        return "no", f"The two drops clearly differ on {list_some(missed)}."
    if not excess:
        return "not known", "That needs people's questions and answers, at home and elsewhere."
    if loose := [name for name, gap in excess.items() if max(-gap["low"], gap["high"]) > _CLOSE]:
        return "not known", f"The two may differ by over {_CLOSE} points on {list_some(loose)}."
    others = [name for name in findings.list_foreign_sources(result) if name not in excess]
    unchecked = f" There is no real drop to compare on {list_some(others)}." * bool(others)
    return "yes", f"The two are within {_CLOSE} points on {list_some(excess)}.{unchecked}"


def _answers(result: Result) -> tuple[State, str]:
    if result["estimator"] == "prediction_powered":
        reviewed = sum(split["reviewed"] for split in result["splits"].values())
        return "yes", f"People reviewed {reviewed:,}, and the figures are corrected for the errors."
    known = "Nobody has reviewed them."
    if any(split["reviewed"] for split in result["splits"].values()):
        known = "The reviews so far cannot correct every split."
    return "not known", f"{known} `crossvqa review` settles it."


def _size(result: Result) -> tuple[State, str]:
    sizes = list(caveats.count_images(result).values())
    if small := sum(size < MIN_IMAGES for size in sizes):
        return "no", (
            f"{small} of the {len(sizes)} sets of questions have under {MIN_IMAGES} "
            f"images. The smallest has {min(sizes)}."
        )
    return "yes", f"Every set of questions has {min(sizes):,} or more."


def _fairness(result: Result, question_set: QuestionSet, is_generated: bool) -> tuple[State, str]:
    found = []
    if is_generated:
        found += [
            *caveats.warn_of_writer(result, question_set),
            *caveats.warn_of_filter_model(result),
        ]
    if any(
        findings.describe_uneven_failures(result, name)
        for name in findings.list_foreign_sources(result)
    ):
        found.append("Some sets of questions failed to reach it more often, which can hide a drop.")
    if any(caveats.warn_of_wordiness(result)):
        found.append("Many answers are too long to match, which can pose as a shift.")
    cut_off = result["failures"].get("cut_off", {}).get("questions", 0)
    if cut_off > _MANY_CUT_OFF * len(question_set.items):
        found.append(f"{cut_off:,} replies count as wrong only because of the token limit.")
    if is_generated:
        found += caveats.warn_of_checks(result)
    if not found:
        return "yes", "Neither failed questions nor wordy answers can explain the drop."
    more = f" The details have {len(found) - 1} more." if len(found) > 1 else ""
    return "no", found[0] + more
