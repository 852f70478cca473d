"""Asks an outside model each question once, so that an interrupted evaluation resumes."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossvqa.answerers import chat
from crossvqa.answerers.chat import ChatSettings, Spec
from crossvqa.answerers.outcomes import TOKEN_KINDS, Outcome
from crossvqa.answerers.outside import OutsideAnswerer
from crossvqa.answerers.query import Query, image_bytes, read_each_image
from crossvqa.data.images import image_key
from crossvqa.runtime import hub, paths, storage, user_code
from crossvqa.runtime.paths import Path
from crossvqa.runtime.progress import progress_bar

# These say nothing of whether the next question will get an answer.
_ONE_OFF = ("refused", "unreadable_image")

_log = logging.getLogger(__name__)


class CachedAnswerer:
    """Keeps replies under `cache` by model, settings, image and question.

    Of the failures it keeps only the final ones. An object's name says nothing of its weights,
    so its answers are stored only if it has a `fingerprint`.

    Attributes:
        downloads: The hub's models that gave the answers, as `hub.downloads` lists them.
        outcomes: Those of all the queries so far.
    """

    def __init__(
        self, spec: Spec, settings: ChatSettings, cache: Path, refresh: bool = False
    ) -> None:
        chat.check_settings(spec, settings)
        if chat.can_continue(spec) and not settings.max_tokens:
            settings = dataclasses.replace(settings, max_tokens=chat.REPLY_TOKENS)
        self._spec, self.settings, self._is_stale = spec, settings, refresh
        self._name, self._folder = chat.spec_text(spec), None
        if isinstance(spec, str):
            self._folder = cache / storage.fingerprint(spec, settings)
        elif getattr(spec, "fingerprint", None) is not None:
            self._folder = cache / storage.fingerprint(self._name, user_code.rules(spec), settings)
        files = paths.matching(self._folder, "[!.]*.json") if self._folder and not refresh else []
        stored = list(map(storage.read_manifest, files))
        self._known = dict(itertools.chain.from_iterable(map(_stored_outcomes, stored)))
        self.downloads: set[str] = {name for one in stored for name in one.get("downloads", ())}
        self.outcomes: dict[Query, Outcome] = {}
        self._used: dict[str, Sequence[int]] = {}

    def __call__(self, queries: Sequence[Query]) -> list[str | None]:
        keys, unreadable = _keys(queries)
        if reused := sum(key in self._known for key in keys.values()):
            _log.info("Reusing %s earlier answers; --refresh asks again", f"{reused:,}")
        found = self._ask(self._new(keys)) | self._known
        self._used |= {key: found[key].tokens for key in keys.values() if found[key].tokens}
        self.outcomes |= {q: unreadable.get(q.image) or found[keys[q]] for q in queries}
        return [self.outcomes[query].answer for query in queries]

    def unasked(self, queries: Sequence[Query]) -> list[Query]:
        """Those that a call would put to the model."""
        return list(self._new(_keys(queries)[0]).values())

    @property
    def tokens(self) -> dict[str, int] | None:
        """What an endpoint counted for the queries so far, whenever it was asked them."""
        totals = map(sum, zip(*self._used.values(), strict=True))
        return dict(zip(TOKEN_KINDS, totals, strict=True)) if self._used else None

    @functools.cached_property
    def _model(self) -> OutsideAnswerer:
        return OutsideAnswerer.named(self._spec, self.settings)

    def _new(self, keys: Mapping[Query, str]) -> dict[str, Query]:
        return {key: query for query, key in keys.items() if key not in self._known}

    def _ask(self, new: Mapping[str, Query]) -> dict[str, Outcome]:
        found = dict.fromkeys(new, Outcome("", "not_asked"))
        if not new:
            return found
        model = self._model  # Loading it has progress of its own.
        with progress_bar(f"Asking {self._name}", total=len(new), unit=" questions") as bar:
            for source in dict.fromkeys(query.image_source for query in new.values()):
                own = [(key, query) for key, query in new.items() if query.image_source == source]
                for asked in _in_batches(model, source, own):
                    self._keep({key: one for key, one in asked.items() if one.is_final})
                    found |= asked
                    bar.update(len(asked))
        return found

    def _keep(self, outcomes: Mapping[str, Outcome]) -> None:
        if not outcomes:
            return
        downloads = hub.downloads(self._name)
        self._known |= outcomes
        self.downloads.update(downloads)
        if not self._folder:
            return
        if self._is_stale:  # Only now is there something in the old answers' place.
            storage.remove(self._folder)
            self._is_stale = False
        storage.write_manifest(
            self._folder / f"{storage.fingerprint(list(outcomes))}.json",
            answers={key: one.text for key, one in outcomes.items()},
            failures={key: one.failure for key, one in outcomes.items() if one.failure},
            tokens={key: one.tokens for key, one in outcomes.items() if one.tokens},
            downloads=downloads,
        )


def _in_batches(
    model: OutsideAnswerer, source: str, keyed: Sequence[tuple[str, Query]]
) -> Iterator[dict[str, Outcome]]:
    """It gives a source up after too many failures in a row."""
    failures = 0
    for start in range(0, len(keyed), model.batch_size):
        batch = dict(keyed[start : start + model.batch_size])
        outcomes = model.ask(list(batch.values()))
        yield dict(zip(batch, outcomes, strict=True))
        if all(outcome.failure for outcome in outcomes):
            failures += sum(outcome.failure not in _ONE_OFF for outcome in outcomes)
        else:
            failures = 0
        if failures >= chat.MAX_FAILURES_IN_A_ROW:
            _log.warning("Left %s after %d failures in a row", source, failures)
            return


def _keys(queries: Sequence[Query]) -> tuple[dict[Query, str], dict[Any, Outcome]]:
    digests, unreadable = read_each_image(lambda query: image_key(image_bytes(query)), queries)
    readable = (query for query in queries if query.image in digests)
    keys = {q: storage.fingerprint(digests[q.image], q.question, *q.options) for q in readable}
    return keys, unreadable


def _stored_outcomes(stored: Mapping[str, Any]) -> Iterator[tuple[str, Outcome]]:
    failures, tokens = stored.get("failures", {}), stored.get("tokens", {})
    for key, text in stored["answers"].items():
        yield key, Outcome(text, failures.get(key), tokens.get(key, ()))
