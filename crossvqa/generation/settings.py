"""How the splits are written."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from crossvqa.answerers import chat
from crossvqa.answerers.chat import Spec
from crossvqa.errors import InputError, first_few
from crossvqa.generation.filters import filter as names
from crossvqa.generation.filters.filter import BY_FEATURES, BY_TEXT, Filter
from crossvqa.generation.writers.writer import Writer
from crossvqa.runtime import released, storage, user_code

_BY_RULE = (*BY_TEXT, *BY_FEATURES)


@released.keeps_old_names
@dataclasses.dataclass(frozen=True)
class Generation:
    """The images, the writer and the filters. The fields on controls are the trained generator's.

    Attributes:
        max_images: From each source. Every style gets the same ones.
        questions_per_image: How many to try for, and half as many again with a filter model.
        max_attempts: The most controls to try for one question.
        top_prefixes, top_categories, top_answers: How many of the tagger's tags are in play. The
            last two limit only the open answers.
        answer_temperature: Near 0 takes the best answer for a prefix, and 1 draws by probability.
        filters: Any of `misfit`, `leaked`, `ungrounded` and `unsupported`, and `Filter`s of the
            user's own. By default those four; with a `writer`, the first two, as they need no
            features.
        filter_model: A SPEC, or the model itself. Only the pairs that it agrees with stay.
        max_question_share: The most of a split that one wording may be, unless the style's own
            text repeats itself more.
        include_images: False leaves the images' bytes out of the TFRecords.
        chunk_size: Images between saves, and so the most that an interruption loses.
        balance_answers: Whether a split has as many yeses as noes, and no more zeros among its
            numbers than its style.
        writer: Takes the place of the generator, which is then not trained.
    """

    max_images: int = 3000
    questions_per_image: int = 6
    max_attempts: int = 16
    top_prefixes: int = 40
    top_categories: int = 8
    top_answers: int = 20
    answer_temperature: float = 0.5
    filters: Sequence[str | Filter] | None = None
    filter_model: Spec | None = None
    max_question_share: float = 0.08
    include_images: bool = True
    seed: int = 0
    batch_size: int = dataclasses.field(default=64, compare=False)
    chunk_size: int = dataclasses.field(default=256, compare=False)
    balance_answers: bool = True
    writer: Writer | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.startswith(("max", "top", "questions", "chunk")) and value <= 0:
                raise InputError(f"Generation.{name} must be above 0")
        if self.answer_temperature < 0.05:
            raise InputError("Generation.answer_temperature must be at least 0.05")
        if self.writer is not None and not _is_instance(self.writer, Writer):
            raise InputError(
                f"{self.writer!r} is no writer; give an object with a `write` method, as in "
                "@mine.Writer()"
            )
        self._check_filters()

    @property
    def slots_per_image(self) -> int:
        return self.questions_per_image * (3 if self.filter_model else 2) // 2

    @property
    def rule_names(self) -> list[str]:
        """The chosen filters that come with the package, in the order tried."""
        usual = BY_TEXT if self.writer else _BY_RULE
        return [n for n in _BY_RULE if n in (usual if self.filters is None else self.filters)]

    @property
    def own_filters(self) -> list[Filter]:
        return [one for one in self.filters or () if not isinstance(one, str)]

    @property
    def needs_features(self) -> bool:
        return not self.writer or any(name in BY_FEATURES for name in self.rule_names)

    @property
    def filter_names(self) -> list[str]:
        """All that a pair can be rejected by, in the order tried."""
        own = [one.name for one in self.own_filters]
        late = [names.DISAGREED] * bool(self.filter_model)
        late += [names.UNBALANCED] * self.balance_answers
        return [*names.FORM, *self.rule_names, *own, *late, names.OVERUSED]

    def describe(self) -> dict[str, Any]:
        """As plain data, with each object by its name."""
        plain = dataclasses.replace(self, filters=None, filter_model=None, writer=None)
        return storage.describe(plain) | {
            "filters": [*self.rule_names, *(one.name for one in self.own_filters)],
            "filter_model": chat.spec_text(self.filter_model) if self.filter_model else None,
            "writer": user_code.label(self.writer) if self.writer else None,
        }

    def _check_filters(self) -> None:
        if not isinstance(self.filters, list | tuple | None):
            raise InputError(f"Generation.filters must be a list, not {self.filters!r}")
        others = (f for f in self.filters or () if f not in _BY_RULE)
        if unknown := [one for one in others if not _is_instance(one, Filter)]:
            raise InputError(
                f"unknown filters {first_few(unknown)}; list any of {first_few(_BY_RULE)}, or "
                "objects with a `name` and a `reject` method"
            )
        taken = set(names.BUILT_IN)
        for name in (one.name for one in self.own_filters):
            if not (isinstance(name, str) and re.fullmatch(r"\w[\w -]{0,39}", name)):
                raise InputError(f"{name!r} cannot name a filter; use up to 40 letters and digits")
            if name in taken:
                raise InputError(f"another filter is already named {name}")
            taken.add(name)


def _is_instance(value: Any, protocol: type) -> bool:
    """A class has its instances' methods, and gin gives one if the brackets are forgotten."""
    return isinstance(value, protocol) and not isinstance(value, type)
