"""Models that are shown an image and a text: their one interface, and loading one by its SPEC."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from crossvqa.errors import InputError
from crossvqa.runtime import user_code

if TYPE_CHECKING:
    from PIL import Image

KINDS = ("hf", "openai", "py")
QUESTION = "{question}"
CHAT_PROMPT = "{question}\nAnswer the question using a single word or phrase."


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


# The model itself, or `hf:NAME`, `openai:NAME` or `py:MODULE:FUNCTION`.
Spec = ChatModel | Answerer | str


@dataclasses.dataclass(frozen=True)
class ChatSettings:
    """How an outside model is asked. The fields that compare can change its answers.

    Attributes:
        prompt: By default the model's `answer_prompt`, or else `CHAT_PROMPT`.
        processor: Arguments for a Hugging Face model's processor.
    """

    prompt: str | None = None
    base_url: str | None = None
    processor: Mapping[str, Any] | None = None
    concurrency: int = dataclasses.field(default=8, compare=False)
    timeout: float = dataclasses.field(default=60, compare=False)
    retries: int = dataclasses.field(default=4, compare=False)

    def __post_init__(self) -> None:
        if self.prompt is not None and QUESTION not in self.prompt:
            raise InputError(f"the prompt must hold {QUESTION}, where each question goes")
        if self.concurrency < 1 or self.timeout <= 0 or self.retries < 0:
            raise InputError("concurrency and timeout must be above 0, and retries not below")


@dataclasses.dataclass(frozen=True)
class FunctionModel:
    """An `Answerer` as a `ChatModel`."""

    function: Answerer
    answer_prompt = QUESTION

    def reply(self, images: "list[Image.Image]", prompts: list[str]) -> Sequence[str | None]:
        return self.function(images, prompts)


def spec_text(spec: Spec) -> str:
    """What results call a model. An object goes by the SPEC that would name it."""
    return spec if isinstance(spec, str) else f"py:{user_code.label(spec)}"


def load(spec: Spec, settings: ChatSettings) -> ChatModel:
    kind, _, name = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    if kind == "hf" and name:
        try:
            from crossvqa.answerers.huggingface import HuggingFaceModel
        except ImportError as error:
            raise InputError(f"{spec} needs crossvqa's `hf` extra ({error})") from error
        return HuggingFaceModel(name, settings.processor or {})
    if kind == "openai" and name:
        from crossvqa.answerers.endpoint import Endpoint

        return Endpoint(
            name, settings.base_url, settings.concurrency, settings.timeout, settings.retries
        )
    model = own_object(spec)
    if isinstance(model, type) or not (isinstance(model, ChatModel) or callable(model)):
        raise InputError(
            f"{spec!r} names no model; write hf:NAME, openai:NAME or py:MODULE:FUNCTION, or give "
            "a function or an object with a `reply` method"
        )
    return model if isinstance(model, ChatModel) else FunctionModel(model)


def own_object(spec: Spec) -> Any:
    """What a `py:` SPEC names. Any other is returned as it is."""
    if not (isinstance(spec, str) and spec.startswith("py:") and spec.count(":") > 1):
        return spec
    try:
        return user_code.resolve(spec.removeprefix("py:"))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{spec}: {error}; is it on PYTHONPATH, or in the working directory?"
        ) from error
