"""What a kind of writer decides for itself. The defaults here are those of a user's `Writer`.

A kind has two parts. Its `Policy` follows from the settings alone, so a run's plan can read it
before anything is loaded. The policy then builds its `BaseWriter`, which proposes the pairs.
"""

import abc
import dataclasses
import pkgutil
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from crossvqa.chat import addresses, specs
from crossvqa.chat.cache import CachedModel
from crossvqa.chat.costs import Cost
from crossvqa.chat.interface import Spec
from crossvqa.errors import InputError
from crossvqa.generation import prompts
from crossvqa.generation.candidates import (
    BY_FEATURES,
    BY_TEXT,
    DISAGREED,
    DOUBTED,
    FORM,
    OVERUSED,
    RULES,
    UNBALANCED,
    UNSUITED,
    Candidate,
    Filter,
    Record,
    Writer,
    build_record,
)
from crossvqa.generation.filters import balance
from crossvqa.generation.filters.checker import MIN_QUESTIONS
from crossvqa.generation.images import SourceImage, join_captions
from crossvqa.generation.screening import Filters, Screening
from crossvqa.generation.settings import WRITER_KINDS, Generation
from crossvqa.generation.style import Style, build_styles
from crossvqa.preparation.named_sources import Source
from crossvqa.runtime import storage, user_code

if TYPE_CHECKING:  # A run that trains nothing does not load these.
    from crossvqa.generation.features import Features
    from crossvqa.generation.writers.networks import Networks


def choose_policy(settings: Generation) -> "Policy":
    """Returns the policy of the kind of writer that the settings name."""
    kind: type[Policy] = pkgutil.resolve_name(WRITER_KINDS[settings.writer_kind])
    return kind(settings)


@dataclasses.dataclass(frozen=True)
class Policy:
    """How a kind of writer's pairs are filtered, saved, balanced and paid for."""

    settings: Generation

    advice_if_empty: ClassVar[str] = "see its rejected.jsonl"

    def build_writer(
        self, model: CachedModel | None, networks: "Networks | None", features: "Features | None"
    ) -> "BaseWriter":
        """Builds the writer from what the job has loaded. `model` is the one in `writer_spec`."""
        return WriterAdapter(specs.resolve_object(self.settings.writer))

    @property
    def writer_spec(self) -> Spec | None:
        """The chat model that writes, if one does."""
        return None

    @property
    def checker_spec(self) -> Spec | None:
        """The chat model that checks the answers, if one does. By default it is the writer."""
        return self.settings.checker or self.writer_spec

    @property
    def chunk_size(self) -> int:
        return self.settings.chunk_size

    @property
    def max_tries(self) -> int:
        """The most pairs that are proposed for one that is wanted."""
        return self.settings.max_attempts

    @property
    def usual_rules(self) -> Sequence[str]:
        """Those of `RULES` that apply, unless the settings list the filters."""
        return BY_TEXT

    @property
    def rule_names(self) -> list[str]:
        """Those of `RULES` that apply, in the order tried."""
        chosen = self.usual_rules if self.settings.filters is None else self.settings.filters
        return [name for name in RULES if name in chosen]

    @property
    def needs_features(self) -> bool:
        return any(name in BY_FEATURES for name in self.rule_names)

    @property
    def early_filter_names(self) -> list[str]:
        """The rules and the checks of questions, in the order of `add_question_checks`."""
        return [*self.rule_names, UNSUITED] if self.checker_spec else self.rule_names

    @property
    def filter_names(self) -> list[str]:
        """All that a pair can be rejected by, in the order tried."""
        settings = self.settings
        names = [*FORM, *self.early_filter_names, *(one.name for one in settings.own_filters)]
        if settings.filter_model:
            names.append(DISAGREED)
        if self.checker_spec:
            names.append(DOUBTED)
        if settings.balance_answers:
            names.append(UNBALANCED)
        return [*names, OVERUSED]

    def add_question_checks(
        self, filters: Filters, checks: Sequence[Filter], styles: Sequence[Style]
    ) -> Filters:
        """Gives the checker's filters that need no answer their place among the others."""
        batched = [*checks, *filters.batched]
        return dataclasses.replace(filters, batched=batched, of_questions=checks)

    def balance_split(self, records: list[Record], style: Style, is_foreign: bool) -> list[Record]:
        """Applies the filters that weigh a whole split, until none upsets another."""
        settings, statistics = self.settings, style.statistics
        while True:
            even = records
            if settings.balance_answers:
                if self.checker_spec:
                    even = balance.balance_wordings(even, style.unanswerable_share)
                even = balance.balance_answers(even, statistics.zero_share)
            even = balance.limit_wordings(even, settings.max_question_share, statistics.top_share)
            if even == records:
                return records
            records = even

    def describe(self) -> dict[str, Any]:
        """Returns the settings as plain data, with each object by its name."""
        settings, checker = self.settings, self.checker_spec
        writer, filter_model = settings.writer, settings.filter_model
        if writer:
            writer = (
                user_code.label(writer) if isinstance(writer, Writer) else specs.format_spec(writer)
            )
        plain = dataclasses.replace(
            settings, filters=None, filter_model=None, writer=None, checker=None
        )
        return storage.describe(plain) | {
            "base_url": settings.base_url and addresses.remove_secrets(settings.base_url),
            "filters": [*self.rule_names, *(one.name for one in settings.own_filters)],
            "filter_model": specs.format_spec(filter_model) if filter_model else None,
            "writer": writer,
            "checker": specs.format_spec(checker) if checker else None,
        }

    def estimate_costs(self, sources: Sequence[Source]) -> dict[str, Cost]:
        """Returns the most calls that a grid can take, by chat model, before any is made.

        It counts every candidate as passing all but the last check.
        """
        settings, checker = self.settings, self.checker_spec
        if not checker:
            return {}
        writer, count = self.writer_spec or checker, settings.questions_per_image
        costs = {specs.format_spec(writer): Cost(settings.build_chat_settings("writer"))}
        checking = costs[specs.format_spec(checker)] = Cost(settings.build_chat_settings("checker"))
        writing = costs[specs.format_spec(writer)]
        styles = build_styles({s.name: own for s in sources if (own := s.find_style_questions())})
        for source in sources:
            images = min(len(source.find_held_out_images()), settings.max_images)
            caption = _pick_typical(join_captions(source.examples).values())
            for style in styles:
                self.add_writing_cost(writing, images, style, caption, style.name != source.name)
                question = _pick_typical(example.question for example in style.examples)
                answers = prompts.request_answers(style, caption, question, True)
                pairs = images * count * self.max_tries
                # A model that scores text sees each question with a blank image too.
                looks = 2 if specs.can_continue(checker) else 1
                checking.add(looks * pairs, [prompts.request_opinion(question)])
                checking.add(pairs, answers)
                checking.add(images * count * min(self.max_tries, 2), answers[:1])  # Guesses.
            human = min(count_human_questions(source), settings.calibration_questions)
            if human >= MIN_QUESTIONS:
                question = _pick_typical(example.question for example in styles[0].examples)
                answers = prompts.request_answers(styles[0], caption, question, True)
                checking.add(human, answers)
                if writing is not checking:
                    writing.add(human, answers[:1])
        return costs

    def add_writing_cost(
        self, cost: Cost, images: int, style: Style, caption: str, is_foreign: bool
    ) -> None:
        """Counts the calls of `writer_spec` for one split. `caption` is a typical one."""


class BaseWriter(abc.ABC):
    """A writer as the grid calls it. It hears what the filters say, and may try again."""

    # Otherwise the lead writes for all. Hosts that each drew at random would disagree.
    runs_on_every_host: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def fingerprint(self) -> Any:
        """Plain data that changes whenever its pairs could."""

    @abc.abstractmethod
    def propose_pairs(
        self, images: Sequence[SourceImage], style: Style, screening: Screening
    ) -> None:
        """Proposes pairs for some images of one source to `screening`."""

    def try_style(
        self, images: Sequence[SourceImage], style: Style, filters: Filters
    ) -> list[Record] | None:
        """Tries another source's style on the images, before a split is written.

        Returns:
            None if it suits them; or else any questions that were tried, all rejected.
        """
        return None

    def borrow_pairs(
        self, images: Sequence[SourceImage], style: Style, kept: Sequence[Candidate]
    ) -> list[Candidate]:
        """Returns people's pairs to add to those kept. Only the user's filters test them."""
        return []

    def write_records(
        self, images: Sequence[SourceImage], style: Style, filters: Filters
    ) -> list[Record]:
        """Returns a record for each pair that it proposes, kept or rejected, by image."""
        screening = Screening(images, style, filters)
        self.propose_pairs(images, style, screening)
        outcomes = screening.finish()
        kept = [one.candidate for one in outcomes if not one.rejected_by]
        notes = filters.checker.collect_notes(kept, style) if filters.checker else {}
        # No model here would pass them, but a user's filter may have to hold for every pair.
        borrowed = Screening(images, style, Filters(batched=filters.own))
        borrowed.propose(self.borrow_pairs(images, style, kept))
        records = []
        for one in (*outcomes, *borrowed.finish()):
            record = build_record(one.candidate, style.name, one.rejected_by, one.reason)
            records.append(record if one.rejected_by else record | notes.get(one.candidate, {}))
        places = {image.id: place for place, image in enumerate(images)}
        return sorted(records, key=lambda record: places[record["image_id"]])


@dataclasses.dataclass(frozen=True)
class WriterAdapter(BaseWriter):
    """A plain `Writer`, which is asked once and hears nothing back."""

    inner: Writer

    @property
    def fingerprint(self) -> Any:
        return user_code.describe_behaviour(self.inner)

    def propose_pairs(
        self, images: Sequence[SourceImage], style: Style, screening: Screening
    ) -> None:
        written = self.inner.write(list(images), style)
        candidates = list(written) if isinstance(written, Iterable) else [written]
        if odd := [one for one in candidates if not isinstance(one, Candidate)]:
            name = user_code.label(self.inner)
            raise InputError(f"{name} must give Candidates, not {odd[0]!r:.80}")
        screening.propose(candidates)


def count_human_questions(source: Source) -> int:
    """Counts the questions on which a checker could be calibrated."""
    return sum(bool(e.question and e.answers and e.image_path) for e in source.examples)


def _pick_typical(texts: Iterable[str]) -> str:
    """Returns the text of median length, or a blank if there is none."""
    ordered = sorted(texts, key=len)
    return ordered[len(ordered) // 2] if ordered else ""
