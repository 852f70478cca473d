"""All that a model under test is asked: a grid's questions, and the sources' own."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from crossvqa.chat.queries import Query, QueryAnswerer
from crossvqa.data.example import Example
from crossvqa.data.prepared import ImageRecord
from crossvqa.data.splits import GeneratedPair, Split
from crossvqa.diagnosis.left_out import LeftOut
from crossvqa.metrics.accuracy import Question
from crossvqa.metrics.intervals import Resampler
from crossvqa.metrics.shift import Cell
from crossvqa.runtime import storage

# From a question's id to a model's answer; blank if it gave none, and None if it was not asked.
Predictions = Mapping[str, str | None]

_GROUPS = ("kept", "unfiltered", "real")


@dataclasses.dataclass(frozen=True, slots=True)
class Item:
    """A question to answer. Its id is unique in its set, and its rule is its source's.

    Copies of an image share one id in `query`. `image_name` is what this question called it.
    """

    id: str
    query: Query
    answers: Sequence[str]
    rule: str | None = None
    image_name: str = ""

    @classmethod
    def generated(cls, pair: GeneratedPair) -> "Item":
        return cls.of(pair.image_source, pair.as_example())

    @classmethod
    def of(cls, source: str, example: Example, id_prefix: str = "") -> "Item":
        query = Query(
            source, example.image_id, example.image_path, example.question, example.choices
        )
        return cls(
            id_prefix + example.id, query, list(example.answers), example.rule, example.image_id
        )

    def question(self, answers: Sequence[str] | None = None) -> Question:
        """As a rule marks it, against its own answers or these."""
        references = tuple(self.answers if answers is None else answers)
        return Question(self.query.question, references, self.query.options, self.rule)


@dataclasses.dataclass(frozen=True)
class QuestionSet:
    """
    Attributes:
        kept: Each split's questions.
        unfiltered: Those that it would have had with no filter model.
        real: For each source, its own held-out questions that have answers.
        retained: The percentage that the filter model kept of what reached it.
        twins: By an open question's id, its yes/no twins. They are not among the `items`.
        chat_models: The SPECs of the grid's `writer` and `checker`.
        checks: What the checker says of each split.
        is_reworded: As `Split.is_reworded`.
        left_out: The sources' other questions.
        trained: By source, the keys of the images that its `train` part has.
    """

    kept: Mapping[Cell, Sequence[Item]]
    unfiltered: Mapping[Cell, Sequence[Item]]
    real: Mapping[str, Sequence[Item]]
    retained: Mapping[Cell, float] = dataclasses.field(default_factory=dict)
    filter_model: str | None = None
    twins: Mapping[str, Sequence[Item]] = dataclasses.field(default_factory=dict)
    chat_models: Mapping[str, str] = dataclasses.field(default_factory=dict)
    checks: Mapping[Cell, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    is_reworded: bool = False
    left_out: LeftOut = dataclasses.field(default_factory=dict)
    trained: Mapping[str, Collection[str]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        grid: Sequence[Split],
        real: Mapping[str, Iterable[Example]],
        twins: Sequence[Mapping[str, Sequence[Example]]] = (),
        unfiltered: Callable[[Split], Iterable[GeneratedPair]] = Split.pairs,
    ) -> "QuestionSet":
        splits = {(s.manifest["image_source"], s.manifest["style"]): s for s in grid}
        asked = {
            source: [Item.of(source, e, f"{source}/") for e in examples if e.question and e.answers]
            for source, examples in real.items()
        }
        return cls(
            {cell: _items(split, split.pairs()) for cell, split in splits.items()},
            {cell: _items(split, unfiltered(split)) for cell, split in splits.items()},
            {source: items for source, items in asked.items() if items},
            {cell: split.retained for cell, split in splits.items()},
            next((split.manifest["filter_model"] for split in grid), None),
            {
                key: [Item.of(source, twin) for twin in both]
                for (source, _), of_split in zip(splits, twins, strict=False)
                for key, both in of_split.items()
            },
            next((split.chat_models for split in grid), {}),
            {cell: s.manifest["check"] for cell, s in splits.items() if "check" in s.manifest},
            any(split.is_reworded for split in grid),
        )

    @functools.cached_property
    def items(self) -> list[Item]:
        """Each once, with an image's questions side by side."""
        groups = (*self.kept.values(), *self.unfiltered.values(), *self.real.values())
        distinct = {item.id: item for group in groups for item in group}
        return sorted(distinct.values(), key=lambda item: item.query[:2])

    @property
    def sources(self) -> list[str]:
        """Those whose images are asked about."""
        return list(self._images)

    @functools.cached_property
    def resamplers(self) -> dict[str, Resampler]:
        return {source: Resampler(source, found) for source, found in self._images.items()}

    def with_rules(self, rules: Mapping[str, str]) -> "QuestionSet":
        """A source's rule marks its own questions, and the splits in its style."""
        if not rules:
            return self  # With its items and resamplers, which a copy would make again.

        def ruled(items: Sequence[Item], source: str) -> Sequence[Item]:
            rule = rules.get(source)
            return [dataclasses.replace(item, rule=rule) for item in items] if rule else items

        return dataclasses.replace(
            self,
            kept={cell: ruled(items, cell[1]) for cell, items in self.kept.items()},
            unfiltered={cell: ruled(items, cell[1]) for cell, items in self.unfiltered.items()},
            real={source: ruled(items, source) for source, items in self.real.items()},
        )

    def with_images(self, images: Mapping[str, Collection[ImageRecord]]) -> "QuestionSet":
        """Returns the same with each image known by its bytes, so that copies are one image."""
        records: dict[tuple[str, str], tuple[ImageRecord, ImageRecord]] = {}
        for source, own in images.items():
            by_key = {image.key: image for image in own}  # A grid takes the same copy.
            records |= {(source, image.image_id): (image, by_key[image.key]) for image in own}

        def identify(item: Item) -> Item:
            if not (found := records.get(item.query[:2])):
                return item
            image, one = found
            query = item.query._replace(image_id=one.image_id)
            if query.image_path == image.path:  # Else it is a split's own copy, which stays.
                query = query._replace(image_path=one.path, image_key=one.key)
            return dataclasses.replace(item, query=query)

        groups: dict[str, Any] = {
            name: {key: list(map(identify, items)) for key, items in getattr(self, name).items()}
            for name in (*_GROUPS, "twins")
        }
        trained = {name: {i.key for i in own if i.trained} for name, own in images.items()}
        return dataclasses.replace(self, **groups, trained=trained)

    def select(self, home: str, max_images: int | None = None) -> "QuestionSet":
        """Returns what a model is tested on: none of its home's training images, in any source."""
        seen, tested = self.trained.get(home, ()), self
        if any(item.query.image_key in seen for items in self.real.values() for item in items):
            tested = self._keep(lambda i: i.query.image_key not in seen, "trained_image", ["real"])
        if not max_images:
            return tested
        chosen = {
            (source, image)
            for source, found in tested._images.items()
            for image in sorted(found, key=storage.hash_to_fraction)[:max_images]
        }
        return tested._keep(lambda item: item.query[:2] in chosen, "not_sampled", _GROUPS)

    def sampled_as(self, ids: Collection[str]) -> "QuestionSet":
        """Returns, of each source that has some of these ids, only the real questions that do."""
        begun = {name for name, items in self.real.items() if any(i.id in ids for i in items)}
        return self._keep(
            lambda i: i.id in ids or i.query.image_source not in begun, "not_sampled", ["real"]
        )

    def _keep(
        self, is_kept: Callable[[Item], bool], reason: str, names: Sequence[str]
    ) -> "QuestionSet":
        groups: dict[str, Any] = {
            name: {key: list(filter(is_kept, items)) for key, items in getattr(self, name).items()}
            for name in names
        }
        left_out = dict(self.left_out)
        for source, items in self.real.items():
            if fewer := len(items) - len(groups["real"][source]):
                left_out[source] = Counter(left_out.get(source)) + Counter({reason: fewer})
        groups["real"] = {source: items for source, items in groups["real"].items() if items}
        return dataclasses.replace(self, **groups, left_out=left_out)

    @functools.cached_property
    def _images(self) -> dict[str, set[str]]:
        images: dict[str, set[str]] = {}
        for item in self.items:
            images.setdefault(item.query.image_source, set()).add(item.query.image_id)
        return images


def answers_by_id(items: Sequence[Item], answerer: QueryAnswerer) -> dict[str, str | None]:
    answers = answerer([item.query for item in items]) if items else []
    return {item.id: answer for item, answer in zip(items, answers, strict=True)}


def _items(split: Split, pairs: Iterable[GeneratedPair]) -> list[Item]:
    return [Item.generated(split.with_own_image(pair)) for pair in pairs]
