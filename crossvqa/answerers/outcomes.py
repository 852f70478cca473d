"""What came of asking a model one question: its reply, or why there is none."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from crossvqa.errors import InputError
from crossvqa.runtime import user_code

if TYPE_CHECKING:
    from PIL import Image

# Each kind of failure, as a note words it.
FAILURES = {
    "refused": "the model refused",
    "cut_off": "the reply was cut off at the token limit; raise --max_tokens",
    "reasoning_only": "the reply held only reasoning",
    "empty": "the model gave no reply",
    "network": "the request did not get through",
    "rejected": "the endpoint rejected the request",
    "error": "the model raised an error",
    "unreadable_image": "the image could not be read",
    "not_asked": "too many others of the source had failed; the same command goes on",
}
TOKEN_KINDS = ("prompt", "completion", "reasoning")
MAX_REASON_LENGTH = 300


class Outcome(NamedTuple):
    """
    Attributes:
        text: The reply. After a failure, what is known of the cause, or what was cut off.
        failure: One of `FAILURES`.
        tokens: As an endpoint counted them, in the order of `TOKEN_KINDS`.
    """

    text: str
    failure: str | None = None
    tokens: Sequence[int] = ()

    @property
    def answer(self) -> str | None:
        return None if self.failure else self.text

    @property
    def is_final(self) -> bool:
        """Whether the model has had its say, so that asking again would only cost more."""
        return self.failure in (None, "refused", "cut_off", "reasoning_only")


def outcomes_of(
    name: str, model: Any, images: "list[Image.Image]", prompts: list[str]
) -> list[Outcome]:
    """If a batch raises an error, its questions go one by one, so that only the bad ones fail."""
    if name.startswith("openai:"):
        return model.outcomes(images, prompts)
    try:
        with user_code.printing_to_stderr():
            replies = model.reply(list(images), list(prompts))
    except (Exception, SystemExit) as error:
        if len(prompts) == 1:
            return [Outcome(f"{type(error).__name__}: {error}"[:MAX_REASON_LENGTH], "error")]
        pairs = zip(images, prompts, strict=True)
        return [outcomes_of(name, model, [image], [prompt])[0] for image, prompt in pairs]
    if not isinstance(replies, list | tuple) or len(replies) != len(prompts):
        raise InputError(f"{name} must return a list with one text for each question")
    return list(map(_outcome, replies))


def explained(failure: str, cause: str) -> str:
    """
    >>> explained("error", "KeyError: 3")
    'the model raised an error (KeyError: 3)'
    """
    cause = " ".join(cause.split())[:MAX_REASON_LENGTH]
    return f"{FAILURES[failure]} ({cause})" if cause else FAILURES[failure]


def _outcome(reply: object) -> Outcome:
    if isinstance(reply, str):
        return Outcome(reply)
    return Outcome("" if reply is None else f"{type(reply).__name__} in place of text", "empty")
