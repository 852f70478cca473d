"""Sends each request to a chat model once, so that an interrupted run resumes where it stopped."""

import collections
import dataclasses
import functools
import logging
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from PIL import Image

from crossvqa.answerers import chat
from crossvqa.answerers.chat import ChatSettings, CompletingModel, Reply, Request, Spec
from crossvqa.answerers.outcomes import outcomes_of
from crossvqa.errors import InputError
from crossvqa.runtime import hosts, paths, storage, user_code
from crossvqa.runtime.paths import Path
from crossvqa.runtime.progress import progress_bar

_BATCH = 128

_log = logging.getLogger(__name__)


class Shown(Protocol):
    """An image that is known by the digest of its bytes."""

    @property
    def key(self) -> str: ...

    def load(self) -> Image.Image: ...


@dataclasses.dataclass(frozen=True)
class _Blank:
    key: str = "blank"

    def load(self) -> Image.Image:
        return Image.new("RGB", (512, 512), "gray")


BLANK = _Blank()


class CachedModel:
    """Keeps replies under `cache`, and keeps no failure.

    Every host runs a `flax:` model, on its share of the images. Only the lead loads any other.

    Attributes:
        follows_prompts: False for a VQA model or a function, which is asked the bare question.
        failed_calls: How many requests have got no reply so far.
    """

    def __init__(self, spec: Spec, settings: ChatSettings, cache: Path) -> None:
        self._spec, self._settings, self._failures = spec, settings, 0
        self.failed_calls = 0
        self.name, self.can_continue = chat.spec_text(spec), chat.can_continue(spec)
        own = chat.own_object(spec)
        rules = None if isinstance(own, str) else user_code.rules(own)
        self.fingerprint = storage.fingerprint(self.name, rules, settings)
        self._folder = cache / self.fingerprint
        self.follows_prompts = self._answer_prompt() != chat.QUESTION

    def ask(self, asked: Sequence[tuple[Shown, Request]], purpose: str) -> list[Reply | None]:
        """A reply is None where asking failed. `purpose` names the progress bar."""
        keys = [storage.fingerprint(image.key, vars(request)) for image, request in asked]
        count = hosts.count() if chat.flax_name(self._spec) else 1

        def share(host: int) -> dict[str, Any]:
            """An image always goes to the same host, which may remember its encoding."""
            places = (int(storage.stable_fraction(image.key) * count) for image, _ in asked)
            own = zip(keys, asked, places, strict=True)
            return self._ask({key: pair for key, pair, place in own if place == host}, purpose)

        known = collections.ChainMap(*hosts.spread(share, range(count)))
        replies = [Reply(*known[key]) if key in known else None for key in keys]
        self.failed_calls += replies.count(None)
        return replies

    @hosts.on_lead
    def _answer_prompt(self) -> str | None:
        return getattr(self._model, "answer_prompt", None)

    @functools.cached_property
    def _model(self) -> chat.ChatModel:
        return chat.load(self._spec, self._settings)

    @functools.cached_property
    def _known(self) -> dict[str, Any]:
        stored = map(storage.read_manifest, paths.matching(self._folder, "[!.]*.json"))
        return {key: reply for one in stored for key, reply in one["replies"].items()}

    def _ask(self, asked: Mapping[str, tuple[Shown, Request]], purpose: str) -> dict[str, Any]:
        new = {key: pair for key, pair in asked.items() if key not in self._known}
        order = sorted(new, key=lambda key: new[key][0].key)  # An image's requests go together.
        size = getattr(self._model, "batch_size", _BATCH)
        with progress_bar(purpose, total=len(order), unit=" calls", leave=False) as bar:
            for start in range(0, len(order), size):
                batch = order[start : start + size]
                replies = zip(batch, self._replies([new[key] for key in batch]), strict=True)
                self._keep({key: reply for key, reply in replies if reply}, len(batch))
                bar.update(len(batch))
        if new and not self._known:
            raise InputError(f"{self.name} replied to nothing")
        return {key: self._known[key] for key in asked if key in self._known}

    def _replies(self, batch: Sequence[tuple[Shown, Request]]) -> Sequence[Reply | None]:
        pixels = {key: image.load() for key, image in {i.key: i for i, _ in batch}.items()}
        images, requests = [pixels[image.key] for image, _ in batch], [r for _, r in batch]
        if isinstance(self._model, CompletingModel) and not self.name.startswith("py:"):
            return self._model.complete(images, requests)
        outcomes = outcomes_of(self.name, self._model, images, [r.prompt for r in requests])
        if error := next((one.text for one in outcomes if one.failure == "error"), None):
            _log.warning("%s: a request failed with %s", self.name, error)
        return [None if one.failure else Reply(one.text.strip()) for one in outcomes]

    def _keep(self, replies: dict[str, Reply], asked: int) -> None:
        self._failures = 0 if replies else self._failures + asked
        if self._failures >= chat.MAX_FAILURES_IN_A_ROW:
            raise InputError(
                f"{self.name} failed {self._failures} times in a row. Its replies so far are "
                "kept, and the same command goes on from them"
            )
        if replies:
            self._known.update(replies)
            # Shards may ask the same thing at the same time, so the name is not the content's.
            storage.write_manifest(self._folder / f"{uuid.uuid4().hex}.json", replies=replies)


def prompted_model(spec: Spec, settings: ChatSettings, cache: Path, role: str) -> CachedModel:
    """For a role, such as writer, that a model which only answers questions cannot fill."""
    model = CachedModel(spec, settings, cache)
    if model.can_continue and not model.follows_prompts:
        raise InputError(f"{model.name} only answers questions; a {role} must be a chat model")
    return model
