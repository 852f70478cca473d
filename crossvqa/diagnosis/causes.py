"""The groups of questions that cost most of a drop, found on some images and measured on others.

A group is a cause if it falls further below the rest abroad than it does at home. Its cost is how
far the drop would shrink if its questions, on both sides, did as well as the rest does at home. A
question has at most one cause, so the costs add up.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from crossvqa.diagnosis import traits
from crossvqa.diagnosis.groups import Group, choose_finding_images, propose_groups
from crossvqa.diagnosis.question_set import MIN_IMAGES, Item, count_images
from crossvqa.diagnosis.samples import Sampler
from crossvqa.diagnosis.scores import Scores
from crossvqa.metrics.intervals import Estimate, compute_p_value

# The chance of naming any cause where there is none, in one whole result.
LEVEL = 0.04
# No one test gets more than this tail of a 95% interval, so that the interval shows what it found.
TAIL = 0.025
_SHARE_OF_LEVEL = 0.6

_MIN_MEASURED_IMAGES = 5
# Questions are new if the home has under this part of their foreign share.
_NEW = 0.1


class Answered(NamedTuple):
    """Some questions about one source's images that a model has answered."""

    scores: Scores
    items: Sequence[Item]


class Part(NamedTuple):
    """A group within one side's questions. `loss` is what that side would gain without it."""

    share: Estimate
    accuracy: Estimate | None
    rest: Estimate
    loss: Estimate


@dataclasses.dataclass(frozen=True)
class Cause:
    """A group that passed its test.

    Attributes:
        items: Its foreign questions, from all images.
        foreign, home: As measured on the images that were not searched.
        is_known_at_home: False for a column that the home lacks.
    """

    name: str
    group: Group
    items: Sequence[Item]
    foreign: Part
    home: Part
    is_known_at_home: bool

    @property
    def cost(self) -> Estimate:
        return _measure_cost(self.foreign, self.home)

    @property
    def change(self) -> str | None:
        """Whether most of its cost is because its questions are new, commoner or harder."""
        abroad, at_home = self.foreign.share[0], self.home.share[0]
        if not self.is_known_at_home:
            return None
        if at_home < _NEW * abroad:
            return "new"
        for_share = self.home.loss[0] * (abroad / at_home - 1)
        return "commoner" if for_share > self.cost[0] / 2 else "harder"

    def describe(self) -> dict[str, Any]:
        """Returns the keys that it gives to an entry of a result's `causes`."""
        return {
            "name": self.name,
            "cost": self.cost,
            "change": self.change,
            "percent": float(self.foreign.share[0]),
            "accuracy": self.foreign.accuracy,
            "rest": self.foreign.rest,
            "home_percent": float(self.home.share[0]) if self.is_known_at_home else None,
            "home_accuracy": self.home.accuracy,
            "ids": [item.id for item in self.items],
        }


def find_causes(
    home: Answered, foreign: Answered, sampler: Sampler | None, level: float = LEVEL
) -> list[Cause]:
    """Returns the causes of the drop between two sets of questions, the costliest first.

    They may also be two models' answers to the same questions.

    Args:
        level: The chance of naming any, if no group does worse than the rest.
    """
    if min(count_images(side.items) for side in (home, foreign)) < MIN_IMAGES:
        return []
    both = _Both(home, foreign, sampler)
    kept, spare = list[Group](), 0.0
    # Each takes a share of the level that is left, and hands it on if it passes.
    for place, group in enumerate(both.propose()):
        spare += level * _SHARE_OF_LEVEL * (1 - _SHARE_OF_LEVEL) ** place
        if both.test([*kept, group]) <= min(spare, TAIL):
            kept.append(group)
        else:
            spare = 0
    found = [
        both.make_cause(group, *measured)
        for group, measured in zip(kept, both.measure(kept), strict=True)
    ]
    return sorted((c for c in found if c and c.cost[0] > 0), key=lambda cause: -cause.cost[0])


def _measure_cost(foreign: Part, home: Part) -> Estimate:
    return foreign.loss + foreign.share / 100 * (home.rest - foreign.rest) - home.loss


class _Both:
    """The two sides' questions in one list, with the foreign ones first."""

    def __init__(self, home: Answered, foreign: Answered, sampler: Sampler | None) -> None:
        self._home, self._foreign = home, foreign
        self._is_paired = home.items is foreign.items
        self._items = [*foreign.items, *(() if self._is_paired else home.items)]
        self._is_foreign = np.arange(len(self._items)) < len(foreign.items)
        self._is_home = self._is_foreign if self._is_paired else ~self._is_foreign
        self._is_finding = choose_finding_images(self._items)
        self._traits = traits.list_traits(self._items, self._is_foreign, sampler)

    def propose(self) -> list[Group]:
        ours, theirs = (list(map(s.scores.score, s.items)) for s in (self._foreign, self._home))
        marks = np.subtract(ours, theirs) if self._is_paired else np.array(ours + theirs)
        return propose_groups(self._traits, marks, self._is_foreign, self._is_finding)

    def measure(self, groups: Sequence[Group]) -> list[tuple[np.ndarray, Part | None, Part | None]]:
        """Returns each group's questions, less the earlier groups', and its part of each side."""
        count, members = len(self._items), []
        rest = np.ones(count, bool)
        for group in groups:
            members.append(group.select(count) & rest)
            rest &= ~members[-1]
        found = []
        for group, inside in zip(groups, members, strict=True):
            used = group.select_known(count) & ~self._is_finding
            foreign = self._measure(self._foreign.scores, used & self._is_foreign, inside, rest)
            home = self._measure(self._home.scores, used & self._is_home, inside, rest)
            is_enough = count_images(self._select(inside & used & self._is_foreign))
            found.append((inside, foreign if is_enough >= _MIN_MEASURED_IMAGES else None, home))
        return found

    def test(self, groups: Sequence[Group]) -> float:
        """Returns the chance of so high a cost, if the last group were no cause.

        A model that loses the same share of its points everywhere loses most on easy questions.
        That does not make those a cause, so the home's loss is also taken in proportion.
        """
        _, foreign, home = self.measure(groups)[-1]
        if not (foreign and home):
            return 1.0
        kept = min(1, foreign.rest[0] / home.rest[0]) if home.rest[0] else 1
        costs = [foreign.loss - share * home.loss for share in (1, kept)]
        costs.append(_measure_cost(foreign, home))  # The rest may just have got better.
        return max(map(compute_p_value, costs))

    def make_cause(
        self, group: Group, inside: np.ndarray, foreign: Part | None, home: Part | None
    ) -> Cause | None:
        if not (foreign and home):
            return None
        columns = {trait.of for trait in group.traits if trait.kind == traits.COLUMN}
        at_home = {name for item in self._home.items for name in item.columns or ()}
        name, items = (
            group.name(self._items, self._is_foreign),
            self._select(inside & self._is_foreign),
        )
        return Cause(name, group, items, foreign, home, columns <= at_home)

    def _measure(
        self, scores: Scores, used: np.ndarray, inside: np.ndarray, rest: np.ndarray
    ) -> Part | None:
        if (others := scores.estimate_accuracy(self._select(used & rest))) is None:
            return None
        if (accuracy := scores.estimate_accuracy(self._select(used & inside))) is None:
            return Part(0 * others, None, others, 0 * others)
        share = scores.average(100.0 * inside[used], self._select(used), "share")
        return Part(share, accuracy, others, share / 100 * (others - accuracy))

    def _select(self, chosen: Bool[np.ndarray, " N"]) -> list[Item]:
        return list(itertools.compress(self._items, chosen))
