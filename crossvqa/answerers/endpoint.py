"""A model behind an OpenAI-compatible endpoint."""

import base64
import contextlib
import functools
import itertools
import logging
import os
import random
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai
from PIL import Image

from crossvqa.answerers import completions
from crossvqa.answerers.chat import TEMPERATURE, ChatSettings, Reply, Request
from crossvqa.answerers.outcomes import MAX_REASON_LENGTH, Outcome, explained
from crossvqa.data.images import jpeg_bytes
from crossvqa.errors import InputError
from crossvqa.text.unwrapping import without_reasoning

# Asking again cannot help: the key, the address or the model's name is wrong.
_HOPELESS = (openai.AuthenticationError, openai.PermissionDeniedError, openai.NotFoundError)
_BAD_FIELDS = (openai.BadRequestError, openai.UnprocessableEntityError)
_TRANSIENT_STATUSES = (408, 409, 429)
_REFUSAL_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")
_LIMIT, _OLDER_LIMIT = "max_completion_tokens", "max_tokens"
_UNSUPPORTED = re.compile("unsupported|not support|unrecognized|unknown|not permitted|deprec", re.I)
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60.0
_MAX_SIDE = 2048
_MIN_BATCH = 32

_log = logging.getLogger(__name__)

_Asked = tuple[Outcome, float | None]  # With the reply's log probability.


class Endpoint:
    """A `ChatModel` that gives None where `retries` more attempts bring no reply."""

    def __init__(self, model: str, settings: ChatSettings) -> None:
        self._key, base_url = os.environ.get("OPENAI_API_KEY", ""), settings.base_url
        if not (self._key or base_url or os.environ.get("OPENAI_BASE_URL")):
            raise InputError(f"openai:{model} needs OPENAI_API_KEY, or --base_url for your server")
        # The retries are ours, since the client would not repeat a request for an empty reply.
        self._client = openai.OpenAI(
            api_key=self._key or "none", base_url=base_url, timeout=settings.timeout, max_retries=0
        )
        self._model, self._settings = model, settings
        self._problems: dict[str, None] = {}
        self._rejected_fields: set[str] = set()
        self._gives_scores = True
        self.batch_size = max(_MIN_BATCH, 4 * settings.concurrency)

    def reply(self, images: list[Image.Image], prompts: list[str]) -> list[str | None]:
        return [outcome.answer for outcome in self.outcomes(images, prompts)]

    def outcomes(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> list[Outcome]:
        return [outcome for outcome, _ in self._ask_all(images, list(map(Request, prompts)), False)]

    def complete(
        self, images: Sequence[Image.Image], requests: Sequence[Request]
    ) -> list[Reply | None]:
        """A refusal is a reply without text. Of a request, only the prompt and the seed count."""
        scored = not self._settings.text_only
        return list(itertools.starmap(_as_reply, self._ask_all(images, requests, scored)))

    def _ask_all(
        self, images: Sequence[Image.Image], requests: Sequence[Request], scored: bool
    ) -> list[_Asked]:
        distinct = {} if self._settings.text_only else {id(image): image for image in images}
        urls = {key: _data_url(image) for key, image in distinct.items()}
        pool = ThreadPoolExecutor(self._settings.concurrency)
        try:
            ask = functools.partial(self._ask, scored=scored)
            return list(pool.map(ask, [urls.get(id(p)) for p in images], requests))
        finally:
            pool.shutdown(cancel_futures=True)

    def _ask(self, url: str | None, request: Request, scored: bool) -> _Asked:
        temperature = 0 if request.seed is None else TEMPERATURE
        send = functools.partial(self._send, self._messages(url, request.prompt), temperature)
        tokens: Sequence[int] = ()
        for attempt in range(self._settings.retries + 1):
            wait, may_pass = _FIRST_WAIT * 2**attempt * random.uniform(0.5, 1), True
            try:
                reply = self._scored(send) if scored and not temperature else send()
                outcome = completions.outcome(reply)
                tokens = [*map(sum, itertools.zip_longest(tokens, outcome.tokens, fillvalue=0))]
                if outcome.is_final:
                    return outcome._replace(tokens=tokens), completions.log_probability(reply)
            except openai.APIStatusError as error:
                if isinstance(error, _HOPELESS) or error.code == "insufficient_quota":
                    raise InputError(f"openai:{self._model}: {self._describe(error)}") from None
                may_pass = error.status_code >= 500 or error.status_code in _TRANSIENT_STATUSES
                kind = "refused" if error.code in _REFUSAL_CODES else "rejected"
                outcome = Outcome(self._describe(error), "network" if may_pass else kind)
                if (asked := error.response.headers.get("retry-after", "")).isdecimal():
                    wait = float(asked)
            except (openai.APIError, ValueError) as error:
                outcome = Outcome(self._describe(error), "network")
            if not may_pass or attempt == self._settings.retries:
                break
            time.sleep(min(wait, _LONGEST_WAIT))
        self._warn(f"a question failed: {explained(str(outcome.failure), outcome.text)}")
        return outcome._replace(tokens=tokens), None

    def _messages(self, url: str | None, prompt: str) -> list[Any]:
        parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": prompt}]
        turns = {"system": self._settings.system, "user": parts if url else prompt}
        return [{"role": role, "content": content} for role, content in turns.items() if content]

    def _send(self, messages: list[Any], temperature: float, *dropped: str, **more: Any) -> Any:
        """Reasoning models take no temperature, and older servers know the limit's old name."""
        rejected, own = {*self._rejected_fields, *dropped}, self._settings.extra_body or {}
        ours = {"temperature": temperature, _LIMIT: self._settings.max_tokens}
        fields = {name: value for name, value in ours.items() if name not in rejected}
        fields |= {_OLDER_LIMIT: self._settings.max_tokens} if _LIMIT in rejected else {}
        body = {name: value for name, value in {**fields, **own}.items() if value is not None}
        try:
            reply = self._client.chat.completions.create(
                model=self._model, messages=messages, extra_body=body, **more
            )
        except _BAD_FIELDS as error:
            named = [n for n in ours if n in body.keys() - own.keys() and _blames(error, n)]
            if not named:
                raise
            return self._send(messages, temperature, *dropped, *named, **more)
        self._rejected_fields.update(dropped)  # Only now is it clear that they were the cause.
        if "temperature" in dropped:
            self._warn("it takes no temperature, so its replies may vary from run to run")
        return reply

    def _scored(self, send: Callable[..., Any]) -> Any:
        """Many models have no log probabilities, and some refuse a request for them."""
        if self._gives_scores:
            with contextlib.suppress(*_BAD_FIELDS, openai.PermissionDeniedError):
                return send(logprobs=True)
        reply = send()
        self._gives_scores = False  # Only now is it clear that nothing else was wrong.
        return reply

    def _warn(self, problem: str) -> None:
        if problem not in self._problems and len(self._problems) < 5:
            self._problems[problem] = None
            _log.warning("openai:%s: %s", self._model, problem)

    def _describe(self, error: Exception) -> str:
        """A server may quote the key in its complaint."""
        text = str(error).replace(self._key, "[key]") if self._key else str(error)
        return text[:MAX_REASON_LENGTH]


def _blames(error: openai.APIStatusError, field: str) -> bool:
    """A limit that is merely too large is the user's to change."""
    is_named = field == error.param or field in str(error)
    return is_named and (field != _LIMIT or bool(_UNSUPPORTED.search(str(error))))


def _as_reply(outcome: Outcome, log_probability: float | None) -> Reply | None:
    if not outcome.is_final:
        return None
    text = "" if outcome.failure == "refused" else without_reasoning(outcome.text)
    return Reply(text, log_probability if text == outcome.text else None)


def _data_url(image: Image.Image) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg_bytes(image, _MAX_SIDE)).decode()}"
