"""Models that are shown an image and a text: their one interface, and loading one by its SPEC."""

import dataclasses
import functools
import logging
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from crossvqa.errors import InputError
from crossvqa.runtime import storage, user_code

if TYPE_CHECKING:
    from PIL import Image

KINDS = ("flax", "hf", "openai", "py")
SPECS = "flax:NAME, hf:NAME, openai:NAME or py:MODULE:FUNCTION"
QUESTION = "{question}"
CHAT_PROMPT = "{question}\nAnswer the question using a single word or phrase."
CHOICE_PROMPT = "{question}\nAnswer with only the letter of the right option."
# A local model's longest reply: where a phrase is wanted, and when it is under test.
ANSWER_TOKENS, REPLY_TOKENS = 10, 64
# How a reply is drawn, if it is: among the likeliest tokens, with their odds sharpened.
TEMPERATURE, TOP_K = 0.7, 20
# So many failures with no reply between them mean that the model is down.
MAX_FAILURES_IN_A_ROW = 64

_log = logging.getLogger(__name__)


class Answerer(Protocol):
    """A function, or any callable, that answers bare questions."""

    def __call__(
        self, images: "list[Image.Image]", questions: list[str], /
    ) -> Sequence[str | None]:
        """Returns one answer for each image and its question, or None where it failed."""


@runtime_checkable
class ChatModel(Protocol):
    """A model that follows a prompt. Each back end is one.

    It may also have `batch_size`, the most prompts for one call; and `answer_prompt`, the text
    with `{question}` in it by which it is best asked.
    """

    def reply(self, images: "list[Image.Image]", prompts: list[str], /) -> Sequence[str | None]:
        """Returns one reply for each image and its prompt, or None where it failed."""


@dataclasses.dataclass(frozen=True)
class Request:
    """A prompt, and how to reply to it. A back end that cannot obey a field ignores it.

    Attributes:
        start: The reply's first words. See `can_continue`.
        ends: Characters after which the reply stops.
        max_tokens: With 0 nothing is written, and the log probability is that of `start`.
        seed: Draws the reply at random. Without one, the likeliest is taken.
    """

    prompt: str
    start: str = ""
    ends: str = ""
    max_tokens: int = 16
    seed: int | None = None


class Reply(NamedTuple):
    """The text, with any `start` before it; and its log probability, if the model gives one."""

    text: str
    log_probability: float | None = None


@runtime_checkable
class CompletingModel(Protocol):
    """A back end that takes more than a prompt, and can say how sure it is."""

    def complete(
        self, images: "Sequence[Image.Image]", requests: Sequence[Request], /
    ) -> Sequence[Reply | None]:
        """Returns one reply for each image and its request, or None where it failed."""


# The model itself, or one of `SPECS`.
Spec = ChatModel | Answerer | str


@dataclasses.dataclass(frozen=True)
class ChatSettings:
    """How an outside model is asked. The fields that compare can change its answers.

    Attributes:
        prompt: By default the model's `answer_prompt`, or else `CHAT_PROMPT`.
        processor: Arguments for the processor of a `flax:` or `hf:` model.
        num_partitions: How many devices share one copy of a `flax:` model.
        max_tokens: The longest reply, reasoning included.
        extra_body: More fields for an endpoint's requests. A None leaves that field out.
        text_only: Whether the images are blank, so that a model may do without them.
    """

    prompt: str | None = None
    base_url: str | None = None
    processor: Mapping[str, Any] | None = None
    concurrency: int = dataclasses.field(default=8, compare=False)
    timeout: float = dataclasses.field(default=60, compare=False)
    retries: int = dataclasses.field(default=4, compare=False)
    num_partitions: int = dataclasses.field(default=1, compare=False)
    max_tokens: int | None = dataclasses.field(default=None, metadata=storage.IF_SET)
    system: str | None = dataclasses.field(default=None, metadata=storage.IF_SET)
    extra_body: Mapping[str, Any] | None = dataclasses.field(default=None, metadata=storage.IF_SET)
    text_only: bool = dataclasses.field(default=False, metadata=storage.IF_SET)

    def __post_init__(self) -> None:
        if self.prompt is not None and QUESTION not in self.prompt:
            raise InputError(f"the prompt must hold {QUESTION}, where each question goes")
        if self.concurrency < 1 or self.timeout <= 0 or self.retries < 0:
            raise InputError("concurrency and timeout must be above 0, and retries not below")
        if self.max_tokens is not None and self.max_tokens < 1:
            raise InputError("--max_tokens must be above 0")
        if ours := sorted({"model", "messages", "stream"} & {*(self.extra_body or ())}):
            raise InputError(f"--extra_body cannot set {ours[0]}")


@dataclasses.dataclass(frozen=True)
class FunctionModel:
    """An `Answerer` as a `ChatModel`."""

    function: Answerer
    answer_prompt = QUESTION

    def reply(self, images: "list[Image.Image]", prompts: list[str]) -> Sequence[str | None]:
        return self.function(images, prompts)


def spec_text(spec: Any) -> str:
    """What results call a model. An object goes by the SPEC that would name it."""
    return spec if isinstance(spec, str) else f"py:{user_code.label(spec)}"


def can_continue(spec: Spec) -> bool:
    """Whether a model can be made to start its reply with given words, and can score them."""
    return isinstance(spec, str) and spec.startswith(("flax:", "hf:"))


def flax_name(spec: Any) -> str | None:
    """The model that a `flax:` SPEC names."""
    kind, _, name = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    return name if kind == "flax" and name else None


def family(spec: str) -> str:
    """A published model's name, up to its version or size. Any other SPEC is its own family.

    >>> family("hf:HuggingFaceTB/SmolVLM2-500M-Video-Instruct"), family("openai:gpt-4o")
    ('smolvlm', 'gpt')
    """
    kind, _, name = spec.partition(":")
    letters = re.match("[a-z]+", name.rstrip("/").rpartition("/")[2].lower())
    return letters[0] if letters and kind != "py" else spec


@functools.cache
def warn_of_limit(name: str, max_tokens: int) -> None:
    """Once for a model."""
    _log.warning("%s: some replies end at the limit of %d tokens", name, max_tokens)


def check_settings(spec: Spec, settings: ChatSettings) -> None:
    """Refuses a setting that the model would ignore."""
    kind = spec_text(spec).partition(":")[0]
    if settings.extra_body and kind != "openai":
        raise InputError("--extra_body is for an openai: model")
    if (settings.system or settings.max_tokens) and kind == "py":
        raise InputError("--system and --max_tokens are not passed to a py: model; set them there")


def load(spec: Spec, settings: ChatSettings) -> ChatModel:
    kind, _, name = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    if kind == "flax" and name:
        from crossvqa.answerers.flax_model import FlaxModel

        return FlaxModel(name, settings)
    if kind == "hf" and name:
        try:
            from crossvqa.answerers import huggingface
        except ImportError as error:
            raise InputError(f"{spec} needs crossvqa's `hf` extra ({error})") from error
        return huggingface.load(name, settings)
    if kind == "openai" and name:
        from crossvqa.answerers.endpoint import Endpoint

        return Endpoint(name, settings)
    model = own_object(spec)
    if isinstance(model, type) or not (isinstance(model, ChatModel) or callable(model)):
        raise InputError(
            f"{spec!r} names no model; write {SPECS}, or give a function or an object with a "
            "`reply` method"
        )
    return model if isinstance(model, ChatModel) else FunctionModel(model)


def own_object(spec: Any) -> Any:
    """What a `py:` SPEC names. Any other is returned as it is."""
    if not (isinstance(spec, str) and spec.startswith("py:") and spec.count(":") > 1):
        return spec
    try:
        with user_code.printing_to_stderr():
            return user_code.resolve(spec.removeprefix("py:"))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{spec}: {error}; is it on PYTHONPATH, or in the working directory?"
        ) from error
    except Exception as error:
        raise InputError(f"{spec}: importing it raised {type(error).__name__}: {error}") from error
