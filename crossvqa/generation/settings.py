"""How the splits are written."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.chat import specs
from crossvqa.chat.interface import ChatSettings, Spec
from crossvqa.chat.specs import SPECS, is_spec
from crossvqa.errors import InputError, list_some
from crossvqa.generation.candidates import BUILT_IN, OF_CHAT_MODELS, RULES, Filter, Writer

ROLES = ("writer", "checker", "filter_model")

# Each kind of writer, and its `Policy`. A kind's file is imported only when a run has that kind.
WRITER_KINDS = {
    "trained": "crossvqa.generation.writers.trained:TrainedPolicy",
    "own": "crossvqa.generation.writers.policy:Policy",
    "chat": "crossvqa.generation.writers.chat:ChatPolicy",
}
# These are known by what `Generation.writer` holds. Any other is named, as KIND or KIND:ARGUMENT.
_UNNAMED_KINDS = ("trained", "own", "chat")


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
            user's own. By default those four; with a `Writer` or a checker, the first two; and
            with a chat model as the writer, `leaked` alone.
        filter_model: A SPEC, or the model itself. Only the pairs that it agrees with stay.
        max_question_share: The most of a split that one wording may be, unless the style's own
            text repeats itself more.
        include_images: False leaves the images' bytes out of the TFRecords.
        chunk_size: Images between saves, and so the most that an interruption loses.
        balance_answers: Whether a split has as many yeses as noes, and no more zeros among its
            numbers than its style. A chat model's split gets its style's mix of answers too.
        writer: A `Writer`, a chat model or its SPEC. The generator is then not trained.
        checker: A SPEC, or the model itself. By default a chat writer checks its own answers.
        correctness: The percentage of right answers for which the checker's threshold is set.
        calibration_questions: The most of each source's own on which it is set.
        max_turns: A chat writer is asked again, up to so many times in all, until half of an
            image's `questions_per_image` have passed.
        processor: Arguments for the processor of a `flax:`, `hf:` or `vllm:` model. By default a
            SmolVLM's image is one tile.
        base_url, concurrency, timeout, retries: For every `openai:` model.
        api_key_env: The environment variable that holds the key for `base_url`.
        writer_settings, checker_settings, filter_model_settings: For that model alone, any of
            the six above, and `version`, `max_tokens`, `system`, `extra_body` and
            `num_partitions`. A writer that checks its own answers starts from its own.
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
    writer: Writer | Spec | None = None
    checker: Spec | None = None
    correctness: float = 90
    calibration_questions: int = 200
    max_turns: int = 6
    processor: Mapping[str, Any] | None = None
    base_url: str | None = None
    concurrency: int = dataclasses.field(default=8, compare=False)
    timeout: float = dataclasses.field(default=120, compare=False)
    retries: int = dataclasses.field(default=4, compare=False)
    api_key_env: str | None = dataclasses.field(default=None, compare=False)
    writer_settings: Mapping[str, Any] | None = dataclasses.field(default=None, compare=False)
    checker_settings: Mapping[str, Any] | None = dataclasses.field(default=None, compare=False)
    filter_model_settings: Mapping[str, Any] | None = dataclasses.field(default=None, compare=False)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.startswith(("max", "top", "questions", "chunk", "calibration")) and value <= 0:
                raise InputError(f"Generation.{name} must be above 0")
        if self.answer_temperature < 0.05:
            raise InputError("Generation.answer_temperature must be at least 0.05")
        if not 50 <= self.correctness < 100:
            raise InputError("the wanted correctness is a percentage, from 50 to under 100")
        self._check_writer()
        if not (self.checker is None or is_spec(self.checker)):
            raise InputError(f"{self.checker!r} is no checker; write {SPECS}, or give the model")
        for role in ROLES:
            self.build_chat_settings(role)
        self._check_filters()
        self._check_servers()

    def build_chat_settings(self, role: str, num_partitions: int = 1) -> ChatSettings:
        """Returns how the model in one of the `ROLES` is asked."""
        one_tile = specs.choose_one_tile(getattr(self, role))
        shared = ChatSettings(
            self.base_url,
            self.api_key_env,
            processor=one_tile if self.processor is None else self.processor,
            concurrency=self.concurrency,
            timeout=self.timeout,
            retries=self.retries,
            num_partitions=num_partitions,
        )
        if role == "checker" and self.checker in (None, self.writer):
            shared = self.build_chat_settings("writer", num_partitions)
        return shared.for_role(role, getattr(self, f"{role}_settings"))

    @property
    def models(self) -> dict[str, Any]:
        """What is named in each of the `ROLES`, if anything is."""
        return {role: model for role in ROLES if (model := getattr(self, role))}

    @property
    def writer_kind(self) -> str:
        """Its key in `WRITER_KINDS`. To tell, the module of a `py:` SPEC is imported."""
        if self.writer is None:
            return "trained"
        if kind := _find_named_kind(self.writer):
            return kind
        return "own" if _is_instance(specs.resolve_object(self.writer), Writer) else "chat"

    @property
    def slots_per_image(self) -> int:
        return self.questions_per_image * (3 if self.filter_model else 2) // 2

    @property
    def own_filters(self) -> list[Filter]:
        return [one for one in self.filters or () if not isinstance(one, str)]

    def _check_writer(self) -> None:
        writer = self.writer
        if writer is None or _find_named_kind(writer):
            return
        if not (_is_instance(writer, Writer) or is_spec(writer)):
            raise InputError(
                f"{writer!r} is no writer; write {SPECS}, or give a chat model or an object "
                "with a `write` method, as in @mine.Writer()"
            )

    def _check_servers(self) -> None:
        """The roles take turns all the time, and a server takes minutes to start."""
        served = {}
        for role, model in ({"checker": self.writer} | self.models).items():
            if specs.is_served(model):
                own = self.build_chat_settings(role)
                served[role] = model, own.processor, own.num_partitions
        if any(one != other for one, other in itertools.pairwise(served.values())):
            named = " and ".join(role for role in ROLES if role in served)
            raise InputError(
                f"a host runs one vllm: server at a time, so the {named} must have the same "
                "model, processor and num_partitions. Serve another model on another machine, and "
                "name it as openai:"
            )

    def _check_filters(self) -> None:
        if not isinstance(self.filters, list | tuple | None):
            raise InputError(f"Generation.filters must be a list, not {self.filters!r}")
        others = (f for f in self.filters or () if f not in RULES)
        if unknown := [one for one in others if not _is_instance(one, Filter)]:
            raise InputError(
                f"unknown filters {list_some(unknown)}; list any of {list_some(RULES)}, or "
                "objects with a `name` and a `reject` method"
            )
        has_model = self.checker or is_spec(self.writer)
        taken = {*BUILT_IN, *OF_CHAT_MODELS} if has_model else set(BUILT_IN)
        for name in (one.name for one in self.own_filters):
            if not (isinstance(name, str) and re.fullmatch(r"\w[\w -]{0,39}", name)):
                raise InputError(f"{name!r} cannot name a filter; use up to 40 letters and digits")
            if name in taken:
                raise InputError(f"another filter is already named {name}")
            taken.add(name)


def _find_named_kind(writer: Any) -> str | None:
    kind = writer.partition(":")[0] if isinstance(writer, str) else None
    return kind if kind in WRITER_KINDS and kind not in _UNNAMED_KINDS else None


def _is_instance(value: Any, protocol: type) -> bool:
    """A class has its instances' methods, and gin gives one if the brackets are forgotten."""
    return isinstance(value, protocol) and not isinstance(value, type)
