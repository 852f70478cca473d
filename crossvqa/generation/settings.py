"""How the splits are written."""

import dataclasses

from crossvqa.errors import InputError, some
from crossvqa.generation.filters import DISAGREED, FORM, OPTIONAL, OVERUSED, UNBALANCED


@dataclasses.dataclass(frozen=True)
class Generation:
    """The pictures, the controls and the filters.

    Attributes:
        max_pictures: From each source. Every style gets the same ones.
        questions_per_picture: How many to try for, and half as many again with a filter model.
        max_attempts: The most controls to try for one question.
        top_prefixes, top_categories, top_answers: How many of the tagger's tags are in play. The
            last two limit only the open answers.
        answer_temperature: Near 0 takes the best answer for a prefix, and 1 draws by probability.
        filters: Any of `misfit`, `leaked`, `ungrounded` and `unsupported`.
        filter_model: `hf:NAME` or `py:MODULE:FUNCTION`. Only the pairs that it agrees with stay.
        max_question_share: The most of a split that one wording may be, unless the style's own
            text repeats itself more.
        include_pictures: False leaves the pictures' bytes out of the TFRecords.
        chunk_size: Pictures between saves, and so the most that an interruption loses.
        balance_answers: Whether a split has as many yeses as noes, and no more zeros among its
            numbers than its style.
    """

    max_pictures: int = 3000
    questions_per_picture: int = 6
    max_attempts: int = 16
    top_prefixes: int = 40
    top_categories: int = 8
    top_answers: int = 20
    answer_temperature: float = 0.5
    filters: tuple[str, ...] = OPTIONAL
    filter_model: str | None = None
    max_question_share: float = 0.08
    include_pictures: bool = True
    seed: int = 0
    batch_size: int = dataclasses.field(default=64, compare=False)
    chunk_size: int = dataclasses.field(default=256, compare=False)
    balance_answers: bool = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.startswith(("max", "top", "questions", "chunk")) and value <= 0:
                raise InputError(f"Generation.{name} must be above 0")
        if self.answer_temperature < 0.05:
            raise InputError("Generation.answer_temperature must be at least 0.05")
        if unknown := [name for name in self.filters if name not in OPTIONAL]:
            raise InputError(f"unknown filters {some(unknown)}; list any of {some(OPTIONAL)}")

    @property
    def slots_per_picture(self) -> int:
        return self.questions_per_picture * (3 if self.filter_model else 2) // 2

    @property
    def reasons(self) -> list[str]:
        """All that an output can be rejected for, in the order tried."""
        chosen = [name for name in OPTIONAL if name in self.filters]
        late = [DISAGREED] * bool(self.filter_model) + [UNBALANCED] * self.balance_answers
        return [*FORM, *chosen, *late, OVERUSED]
