"""The drop on the sources' own questions, as parts that add up to it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from crossvqa.diagnosis.altered import AlteredAnswers, divide_by_altering
from crossvqa.diagnosis.division import Division, Gap, Side
from crossvqa.diagnosis.generated import divide_by_splits
from crossvqa.diagnosis.question_set import Item
from crossvqa.diagnosis.reweighted import divide_by_reweighting, find_matches
from crossvqa.diagnosis.samples import NoNetworkError, NoSampleError, Sampler
from crossvqa.diagnosis.scores import Scores, is_answerable
from crossvqa.metrics.intervals import Estimate, excludes_zero, to_intervals
from crossvqa.vision.flaws import Difference, compare_flaws


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What there is to divide a drop with, beside the model's predictions.

    Attributes:
        sampler: None compares no images.
        altered: By foreign source.
    """

    sampler: Sampler | None = None
    altered: Mapping[str, AlteredAnswers] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Parts:
    """They add up to the real drop. One that does not apply is None."""

    answerability: Estimate | None = None
    image: Estimate | None = None
    language: Estimate | None = None
    both: Estimate | None = None
    unexplained: Estimate | None = None


@dataclasses.dataclass(frozen=True)
class RealDrop:
    """
    Attributes:
        evidence: The one of the `divisions` that gave the parts, if any did.
        divisions: By kind of evidence, in the order in which they are trusted.
        flaws: By name, how the foreign images differ from the home's.
    """

    drop: Estimate
    parts: Parts
    evidence: str | None = None
    divisions: Mapping[str, Division] = dataclasses.field(default_factory=dict)
    flaws: Mapping[str, Difference] = dataclasses.field(default_factory=dict)

    @property
    def costlier(self) -> Side | None:
        """The side that clearly costs more, even if all that is undivided were the other's."""
        parts = self.parts
        image, language = (0 * self.drop if x is None else x for x in (parts.image, parts.language))
        undivided = sum(np.sign(x[0]) * x for x in (parts.both, parts.unexplained) if x is not None)
        if _is_positive(image) and _is_positive(image - language - undivided):
            return "image"
        if _is_positive(language) and _is_positive(language - image - undivided):
            return "language"
        return None

    def compare_evidence(self) -> dict[str, Any] | None:
        """Returns how the splits' image part differs from the one that people's questions give."""
        known = {kind: one for kind, one in self.divisions.items() if one.image is not None}
        if len(known) < 2 or "generated" not in known:
            return None
        (kind, first), *_ = known.items()
        difference = np.subtract(known["generated"].image, first.image)  # type: ignore[arg-type]
        # The flaws alone may cost less than the images do, but no more.
        differ = _is_positive(-difference) or (not first.obstacle and _is_positive(difference))
        return {"evidence": kind, "difference": difference, "agree": not differ}

    def describe(self) -> dict[str, Any]:
        """Returns the keys that it gives to a result's `real`."""
        costs = self.divisions["altered"].flaws if "altered" in self.divisions else {}
        return {
            "drop": self.drop,
            "evidence": self.evidence,
            "parts": vars(self.parts),
            "costlier": self.costlier,
            "divisions": {
                kind: {key: value for key, value in vars(one).items() if key != "flaws"}
                for kind, one in self.divisions.items()
            },
            "agreement": self.compare_evidence(),
            "flaws": {n: vars(one) | {"cost": costs.get(n)} for n, one in self.flaws.items()},
        }


# The same keys, for the home and for a source on which no drop can be measured.
NO_DROP: Mapping[str, Any] = {
    **dict.fromkeys(("drop", "evidence", "parts", "costlier", "agreement")),
    "divisions": {},
    "flaws": {},
}


def divide_real_drop(
    scores: Scores, home: str, foreign: str, evidence: Evidence, is_corrected: bool = False
) -> RealDrop | None:
    """Returns None if either source has no question that the model answered.

    Args:
        is_corrected: Whether the splits' accuracies are corrected by a review.
    """
    both = [scores.question_set.real.get(name, ()) for name in (home, foreign)]
    if not all(answered := list(map(scores.answered, both))):
        return None
    found = _divide(scores, home, foreign, answered, evidence, is_corrected)
    if list(map(len, answered)) == list(map(len, both)):
        return found
    # The questions that were not asked could add to any one part, or take from it.
    ours, theirs = map(scores.accuracy, both)
    doubt = np.subtract(ours, theirs) - found.drop  # type: ignore[arg-type]
    parts = {
        name: None if part is None else part + np.concatenate([[0], np.roll(doubt[1:], 2 * place)])
        for place, (name, part) in enumerate(vars(found.parts).items())
    }
    return dataclasses.replace(found, drop=found.drop + doubt, parts=Parts(**parts))


def _divide(
    scores: Scores,
    home: str,
    foreign: str,
    answered: Sequence[Sequence[Item]],
    evidence: Evidence,
    is_corrected: bool,
) -> RealDrop:
    ours, theirs = (_Accuracies.of(scores, items) for items in answered)
    drop = ours.whole - theirs.whole
    answerability, shared = _cost_of_unanswerable(ours, theirs)
    if ours.answerable is None or theirs.answerable is None:
        reweighted = Division(obstacle="one of the sources has no answerable question")
        parts = Parts(answerability, both=_subtract(drop, answerability))
        return RealDrop(drop, parts, divisions={"reweighted": reweighted})
    marks = {i.id: scores.score(i) for items in answered for i in items if is_answerable(i)}
    gap = Gap(scores, home, foreign, ours.answerable - theirs.answerable, marks)
    divisions, flaws = _try_each(gap, evidence, is_corrected)
    divisions = {kind: one.scale(1 - theirs.share) for kind, one in divisions.items()}
    whole = [kind for kind, one in divisions.items() if one.language is not None]
    partial = [kind for kind, one in divisions.items() if one.image is not None]
    kind = next(iter(whole + partial), None)
    used = divisions[kind] if kind else Division()
    parts = Parts(answerability, used.image, used.language, shared)
    if not whole:
        parts = dataclasses.replace(parts, both=_subtract(drop, answerability, used.image))
    elif kind == "generated":
        parts = dataclasses.replace(parts, unexplained=_subtract(drop, *vars(parts).values()))
    return RealDrop(drop, parts, kind, divisions, flaws)


def _try_each(
    gap: Gap, evidence: Evidence, is_corrected: bool
) -> tuple[dict[str, Division], dict[str, Difference]]:
    """Returns what each kind of evidence makes of a gap, and how the images differ."""
    real, divisions, flaws = gap.scores.question_set.real, {}, {}
    try:
        if not (sampler := evidence.sampler):
            raise NoSampleError("the images were not compared")
        home, foreign = sampler.draw_both(real[gap.home], real[gap.foreign])
    except NoNetworkError as error:  # The splits must not stand in for what was never tried.
        return {"reweighted": Division(obstacle=str(error))}, {}
    except NoSampleError as error:
        divisions["reweighted"] = Division(obstacle=str(error))
    else:
        flaws = compare_flaws(home.flaws, foreign.flaws)
        divisions["reweighted"] = divide_by_reweighting(gap, find_matches(home, foreign))
        if said := evidence.altered.get(gap.foreign):
            divisions["altered"] = divide_by_altering(gap, home, foreign, said, sampler)
    if gap.scores.question_set.kept:
        divisions["generated"] = divide_by_splits(gap, is_corrected)
    return divisions, flaws


class _Accuracies(NamedTuple):
    """On a source's own questions, of which `share`, from 0 to 1, is unanswerable."""

    whole: Estimate
    answerable: Estimate | None
    unanswerable: Estimate | None
    share: Estimate

    @classmethod
    def of(cls, scores: Scores, items: Sequence[Item]) -> "_Accuracies":
        whole = scores.mean(list(map(scores.score, items)), items)
        answerable, others = (
            scores.accuracy([item for item in items if is_answerable(item) == wanted])
            for wanted in (True, False)
        )
        if others is None:
            return cls(whole, answerable, None, 0 * whole)
        share = scores.mean([100 * (not is_answerable(i)) for i in items], items, "unanswerable")
        return cls(whole, answerable, others, share / 100)


def _cost_of_unanswerable(
    home: _Accuracies, foreign: _Accuracies
) -> tuple[Estimate | None, Estimate | None]:
    """Returns what the different shares of them cost, and the drop on the share that both have.

    The extra unanswerable questions take the place of answerable ones, as the home has them.
    """
    fewer, more = sorted((home, foreign), key=lambda source: source.share[0])
    extra = shared = None
    if home.answerable is not None and more.unanswerable is not None:
        extra = (foreign.share - home.share) * (home.answerable - more.unanswerable)
    if home.unanswerable is not None and foreign.unanswerable is not None:
        shared = fewer.share * (home.unanswerable - foreign.unanswerable)
    return extra, shared


def _subtract(whole: Estimate, *parts: Estimate | None) -> Estimate:
    return whole - sum(part for part in parts if part is not None)


def _is_positive(estimate: Estimate) -> bool:
    return bool(estimate[0] > 0 and excludes_zero(to_intervals(estimate)))
