"""A model behind an OpenAI-compatible endpoint."""

import base64
import contextlib
import functools
import logging
import os
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai
from PIL import Image

from crossvqa.answerers.chat import TEMPERATURE, Reply, Request
from crossvqa.data.images import jpeg_bytes
from crossvqa.errors import InputError

# Asking again cannot help: the key, the address or the model's name is wrong.
_HOPELESS = (openai.AuthenticationError, openai.PermissionDeniedError, openai.NotFoundError)
_BAD_REQUESTS = (
    openai.BadRequestError,
    openai.PermissionDeniedError,
    openai.UnprocessableEntityError,
)
_TRANSIENT_STATUSES = (408, 409, 429)
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60.0
_MAX_SIDE = 2048
_MIN_BATCH = 32

_log = logging.getLogger(__name__)


class Endpoint:
    """A `ChatModel` that gives None where `retries` more attempts bring no reply."""

    def __init__(
        self, model: str, base_url: str | None, concurrency: int, timeout: float, retries: int
    ) -> None:
        self._key = os.environ.get("OPENAI_API_KEY", "")
        if not (self._key or base_url or os.environ.get("OPENAI_BASE_URL")):
            raise InputError(f"openai:{model} needs OPENAI_API_KEY, or --base_url for your server")
        # The retries are ours, since the client would not repeat a request for an empty reply.
        self._client = openai.OpenAI(
            api_key=self._key or "none", base_url=base_url, timeout=timeout, max_retries=0
        )
        self._model, self._concurrency, self._retries = model, concurrency, retries
        self._problems: dict[str, None] = {}
        self._gives_scores = True
        self.batch_size = max(_MIN_BATCH, 4 * concurrency)

    def reply(self, images: list[Image.Image], prompts: list[str]) -> list[str | None]:
        replies = self._ask_all(images, list(map(Request, prompts)), False)
        return [(reply and reply.text) or None for reply in replies]

    def complete(
        self, images: Sequence[Image.Image], requests: Sequence[Request]
    ) -> list[Reply | None]:
        """A refusal is a reply without text. Of a request, only the prompt and the seed count."""
        return self._ask_all(images, requests, True)

    def _ask_all(
        self, images: Sequence[Image.Image], requests: Sequence[Request], scored: bool
    ) -> list[Reply | None]:
        distinct = {id(image): image for image in images}
        urls = {key: _data_url(image) for key, image in distinct.items()}
        pool = ThreadPoolExecutor(self._concurrency)
        try:
            ask = functools.partial(self._ask, scored=scored)
            return list(pool.map(ask, [urls[id(p)] for p in images], requests))
        finally:
            pool.shutdown(cancel_futures=True)

    def _ask(self, url: str, request: Request, scored: bool) -> Reply | None:
        content: Any = [
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": request.prompt},
        ]
        temperature = 0 if request.seed is None else TEMPERATURE
        send = functools.partial(
            self._client.chat.completions.create,
            model=self._model,
            messages=[{"role": "user", "content": content}],
            temperature=temperature,
        )
        for attempt in range(self._retries + 1):
            problem, wait = "an empty reply", _FIRST_WAIT * 2**attempt * random.uniform(0.5, 1)
            try:
                reply = self._scored(send) if scored and not temperature else send()
                if (text := _text(reply)) or _is_refusal(reply):
                    return Reply(text, _log_probability(reply))
            except _HOPELESS as error:
                raise InputError(f"openai:{self._model}: {self._describe(error)}") from None
            except openai.APIStatusError as error:
                problem = self._describe(error)
                if error.status_code < 500 and error.status_code not in _TRANSIENT_STATUSES:
                    break
                if (asked := error.response.headers.get("retry-after", "")).isdecimal():
                    wait = float(asked)
            except (openai.APIError, ValueError) as error:
                problem = self._describe(error)
            if attempt < self._retries:
                time.sleep(min(wait, _LONGEST_WAIT))
        if problem not in self._problems and len(self._problems) < 5:
            self._problems[problem] = None
            _log.warning("openai:%s: a question failed with %s", self._model, problem)
        return None

    def _scored(self, send: Callable[..., Any]) -> Any:
        """Many models have no log probabilities, and some refuse a request for them."""
        if self._gives_scores:
            with contextlib.suppress(*_BAD_REQUESTS):
                return send(logprobs=True)
        reply = send()
        self._gives_scores = False  # Only now is it clear that nothing else was wrong.
        return reply

    def _describe(self, error: Exception) -> str:
        """A server may quote the key in its complaint."""
        return (str(error).replace(self._key, "[key]") if self._key else str(error))[:300]


def _text(reply: Any) -> str:
    """The client does not check a reply's shape."""
    try:
        return reply.choices[0].message.content.strip()
    except (AttributeError, IndexError, TypeError):
        return ""


def _is_refusal(reply: Any) -> bool:
    try:
        [choice, *_] = reply.choices
        return choice.finish_reason == "content_filter" or bool(choice.message.refusal)
    except (AttributeError, TypeError, ValueError):
        return False


def _log_probability(reply: Any) -> float | None:
    try:
        scores = [float(token.logprob) for token in reply.choices[0].logprobs.content]
    except (AttributeError, TypeError, ValueError):
        return None
    return sum(scores) if scores and sum(scores) <= 0 else None


def _data_url(image: Image.Image) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg_bytes(image, _MAX_SIDE)).decode()}"
