"""Asks an outside model each question once, so that an interrupted evaluation resumes."""

import functools
import logging
from collections.abc import Mapping, Sequence

from crossvqa.answerers import chat
from crossvqa.answerers.chat import ChatSettings, Spec
from crossvqa.answerers.outside import OutsideAnswerer
from crossvqa.answerers.query import Query, image_bytes
from crossvqa.data.image_files import digest
from crossvqa.runtime import hub, paths, storage, user_code
from crossvqa.runtime.paths import Path
from crossvqa.runtime.progress import progress_bar

_log = logging.getLogger(__name__)


class CachedAnswerer:
    """Keeps answers under `cache` by model, prompt, image and question, and keeps no failure.

    An object's name says nothing of its weights, so its answers are stored only if it has a
    `fingerprint`.

    Attributes:
        downloads: The hub's models that gave the answers, as `hub.downloads` lists them.
    """

    def __init__(
        self, spec: Spec, settings: ChatSettings, cache: Path, refresh: bool = False
    ) -> None:
        self._spec, self._settings, self._is_stale = spec, settings, refresh
        self._name, self._folder = chat.spec_text(spec), None
        if isinstance(spec, str):
            self._folder = cache / storage.fingerprint(spec, settings)
        elif getattr(spec, "fingerprint", None) is not None:
            self._folder = cache / storage.fingerprint(self._name, user_code.rules(spec), settings)
        files = paths.matching(self._folder, "[!.]*.json") if self._folder and not refresh else []
        stored = list(map(storage.read_manifest, files))
        self._known: dict[str, str] = {k: a for one in stored for k, a in one["answers"].items()}
        self.downloads: set[str] = {name for one in stored for name in one.get("downloads", ())}

    def __call__(self, queries: Sequence[Query]) -> list[str | None]:
        one_each = {query.image_path: query for query in queries}
        digests = {path: digest(image_bytes(query)) for path, query in one_each.items()}
        keys = [storage.fingerprint(digests[query.image_path], query.question) for query in queries]
        if reused := sum(key in self._known for key in keys):
            _log.info("Reusing %s earlier answers; --refresh asks again", f"{reused:,}")
        if new := {k: q for k, q in zip(keys, queries, strict=True) if k not in self._known}:
            self._ask(list(new.items()))
        return [self._known.get(key) for key in keys]

    @functools.cached_property
    def _model(self) -> OutsideAnswerer:
        return OutsideAnswerer.named(self._spec, self._settings)

    def _ask(self, new: Sequence[tuple[str, Query]]) -> None:
        size, failures = self._model.batch_size, 0
        with progress_bar(f"Asking {self._name}", total=len(new), unit=" questions") as bar:
            for start in range(0, len(new), size):
                batch = dict(new[start : start + size])
                replies = zip(batch, self._model(list(batch.values())), strict=True)
                if answers := {key: answer for key, answer in replies if answer is not None}:
                    self._keep(answers)
                failures = 0 if answers else failures + len(batch)
                if failures >= chat.MAX_FAILURES_IN_A_ROW:
                    _log.warning("Stopped after %d failures; the same command goes on", failures)
                    return
                bar.update(len(batch))

    def _keep(self, answers: Mapping[str, str]) -> None:
        downloads = hub.downloads(self._name)
        self._known |= answers
        self.downloads.update(downloads)
        if not self._folder:
            return
        if self._is_stale:  # Only now is there something in the old answers' place.
            storage.remove(self._folder)
            self._is_stale = False
        name = f"{storage.fingerprint(list(answers))}.json"
        storage.write_manifest(self._folder / name, answers=answers, downloads=downloads)
