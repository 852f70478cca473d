"""The drop on the sources' own questions, as parts that add up to it."""

import dataclasses
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from crossvqa.diagnosis.division import Division, Evidence, Gap, Side, Way
from crossvqa.diagnosis.question_set import Item
from crossvqa.diagnosis.samples import NoNetworkError, NoSampleError
from crossvqa.diagnosis.scores import Scores, is_answerable
from crossvqa.metrics.intervals import Estimate, is_positive
from crossvqa.vision.flaws import Difference, compare_flaws

# The ways of dividing a drop. Each is a `Way`, whose `rank` gives its place among the others.
WAYS = [
    "crossvqa.diagnosis.reweighted:Reweighted",
    "crossvqa.diagnosis.altered:Altered",
    "crossvqa.diagnosis.generated:Generated",
]
# The keys of `RealDrop.describe`, for the home and for a source with no drop to measure.
NO_DROP: Mapping[str, Any] = {
    **dict.fromkeys(("drop", "evidence", "parts", "costlier", "agreement")),
    "divisions": {},
    "flaws": {},
}


@dataclasses.dataclass(frozen=True)
class Parts:
    """The shares of a real drop, which add up to it. One that does not apply is None."""

    answerability: Estimate | None = None
    image: Estimate | None = None
    language: Estimate | None = None
    both: Estimate | None = None
    unexplained: Estimate | None = None


@dataclasses.dataclass(frozen=True)
class RealDrop:
    """A model's drop from the home to one source on people's questions, and its parts.

    Attributes:
        evidence: The one of the `divisions` that gave the parts, if any did.
        divisions: By the name of a way, in the order in which they are trusted.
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
        if is_positive(image) and is_positive(image - language - undivided):
            return "image"
        if is_positive(language) and is_positive(language - image - undivided):
            return "language"
        return None

    def compare_evidence(self) -> dict[str, Any] | None:
        """Returns how the splits' image part differs from the one that people's questions give."""
        ways = load_ways()
        images = {name: one.image for name, one in self.divisions.items() if one.image is not None}
        on_grid = [name for name in images if ways[name].uses_grid]
        on_real = [name for name in images if not ways[name].uses_grid]
        if not (on_grid and on_real):
            return None
        difference = images[on_grid[0]] - images[on_real[0]]
        # The flaws alone may cost less than the images do, but no more.
        is_whole = not self.divisions[on_real[0]].obstacle
        differ = is_positive(-difference) or (is_whole and is_positive(difference))
        return {"evidence": on_real[0], "difference": difference, "agree": not differ}

    @property
    def flaw_costs(self) -> Mapping[str, Estimate]:
        """By name, what each flaw costs when the home's images are given it."""
        return next((one.flaws for one in self.divisions.values() if one.flaws), {})

    def describe(self) -> dict[str, Any]:
        """Returns the keys that it gives to a result's `real`."""
        costs = self.flaw_costs
        return {
            "drop": self.drop,
            "evidence": self.evidence,
            "parts": vars(self.parts),
            "costlier": self.costlier,
            "divisions": {
                name: {key: value for key, value in vars(one).items() if key != "flaws"}
                for name, one in self.divisions.items()
            },
            "agreement": self.compare_evidence(),
            "flaws": {n: vars(one) | {"cost": costs.get(n)} for n, one in self.flaws.items()},
        }


def load_ways() -> dict[str, Way]:
    """Returns the ways of dividing a drop by name, in the order in which they are trusted."""
    ways = (pkgutil.resolve_name(path)() for path in WAYS)
    return {way.name: way for way in sorted(ways, key=lambda way: way.rank)}


def divide_real_drop(
    scores: Scores, home: str, foreign: str, evidence: Evidence, is_corrected: bool = False
) -> RealDrop | None:
    """Returns the drop on a source in parts, or None if either has no answered question.

    Args:
        is_corrected: Whether the splits' accuracies are corrected by a review.
    """
    both = [scores.question_set.real.get(name, ()) for name in (home, foreign)]
    if not all(answered := list(map(scores.select_answered, both))):
        return None
    found = _divide(scores, home, foreign, answered, evidence, is_corrected)
    if list(map(len, answered)) == list(map(len, both)):
        return found
    # The questions that were not asked could add to any one part, or take from it.
    ours, theirs = map(scores.estimate_accuracy, both)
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
    ours, theirs = (_Accuracies.measure(scores, items) for items in answered)
    drop = ours.whole - theirs.whole
    answerability, shared = _measure_unanswerable(ours, theirs)
    if ours.answerable is None or theirs.answerable is None:
        parts = Parts(answerability, both=_subtract(drop, answerability))
        divisions = _stop_at_first_way("one of the sources has no answerable question")
        return RealDrop(drop, parts, divisions=divisions)
    marks = {i.id: scores.score(i) for items in answered for i in items if is_answerable(i)}
    answerable_drop = ours.answerable - theirs.answerable
    gap = Gap(scores, home, foreign, answerable_drop, marks, evidence, is_corrected)
    divisions, flaws = _try_each_way(gap)
    divisions = {name: one.scale(1 - theirs.share) for name, one in divisions.items()}
    whole = [name for name, one in divisions.items() if one.language is not None]
    partial = [name for name, one in divisions.items() if one.image is not None]
    chosen = next(iter(whole + partial), None)
    used = divisions[chosen] if chosen else Division()
    parts = Parts(answerability, used.image, used.language, both=shared)
    if not whole:
        parts = dataclasses.replace(parts, both=_subtract(drop, answerability, used.image))
    elif load_ways()[whole[0]].uses_grid:
        unexplained = _subtract(drop, answerability, used.image, used.language, shared)
        parts = dataclasses.replace(parts, unexplained=unexplained)
    return RealDrop(drop, parts, chosen, divisions, flaws)


def _try_each_way(gap: Gap) -> tuple[dict[str, Division], dict[str, Difference]]:
    """Returns what each way makes of a gap, and how the images differ."""
    real, flaws = gap.scores.question_set.real, {}
    try:
        if not (sampler := gap.evidence.sampler):
            raise NoSampleError("the images were not compared")
        home, foreign = sampler.draw_both(real[gap.home], real[gap.foreign])
    except NoNetworkError as error:  # A later way must not stand in for what was never tried.
        return _stop_at_first_way(str(error)), {}
    except NoSampleError as error:
        gap = dataclasses.replace(gap, why_no_samples=str(error))
    else:
        gap = dataclasses.replace(gap, samples=(home, foreign))
        flaws = compare_flaws(home.flaws, foreign.flaws)
    tried = {name: way.divide(gap) for name, way in load_ways().items()}
    return {name: division for name, division in tried.items() if division}, flaws


def _stop_at_first_way(obstacle: str) -> dict[str, Division]:
    """Records an obstacle to all the ways under the most trusted one."""
    return {next(iter(load_ways())): Division(obstacle=obstacle)}


class _Accuracies(NamedTuple):
    """Those on a source's own questions, of which `share`, from 0 to 1, is unanswerable."""

    whole: Estimate
    answerable: Estimate | None
    unanswerable: Estimate | None
    share: Estimate

    @classmethod
    def measure(cls, scores: Scores, items: Sequence[Item]) -> "_Accuracies":
        whole = scores.average(list(map(scores.score, items)), items)
        answerable, others = (
            scores.estimate_accuracy([item for item in items if is_answerable(item) == wanted])
            for wanted in (True, False)
        )
        if others is None:
            return cls(whole, answerable, None, 0 * whole)
        percents = [0 if is_answerable(item) else 100 for item in items]
        share = scores.average(percents, items, "unanswerable")
        return cls(whole, answerable, others, share / 100)


def _measure_unanswerable(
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
