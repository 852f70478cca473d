"""Asks an outside model each question once, so that an interrupted evaluation resumes."""

import functools
import logging
from collections.abc import Mapping, Sequence

from crossvqa import paths, storage
from crossvqa.data.picture_files import digest
from crossvqa.evaluation.answerers import Query
from crossvqa.evaluation.outside import Asking, OutsideAnswerer, picture_bytes
from crossvqa.paths import Path
from crossvqa.progress import progress_bar

# So many failures with no answer between them mean that the model is down.
_MAX_FAILURES_IN_A_ROW = 64

_log = logging.getLogger(__name__)


class Remembering:
    """Keeps answers under `cache` by model, prompt, picture and question, and keeps no failure."""

    def __init__(self, spec: str, asking: Asking, cache: Path, refresh: bool = False) -> None:
        self._spec, self._asking, self._is_stale = spec, asking, refresh
        self._folder = cache / storage.fingerprint(spec, asking)
        files = [] if refresh else paths.matching(self._folder, "[!.]*.json")
        self._known: dict[str, str] = {
            key: answer
            for f in files
            for key, answer in storage.read_manifest(f)["answers"].items()
        }

    def __call__(self, queries: Sequence[Query]) -> list[str | None]:
        one_each = {query.image_path: query for query in queries}
        digests = {path: digest(picture_bytes(query)) for path, query in one_each.items()}
        keys = [storage.fingerprint(digests[query.image_path], query.question) for query in queries]
        if reused := sum(key in self._known for key in keys):
            _log.info("Reusing %s earlier answers; --refresh asks again", f"{reused:,}")
        if new := {k: q for k, q in zip(keys, queries, strict=True) if k not in self._known}:
            self._ask(list(new.items()))
        return [self._known.get(key) for key in keys]

    @functools.cached_property
    def _model(self) -> OutsideAnswerer:
        return OutsideAnswerer.named(self._spec, self._asking)

    def _ask(self, new: Sequence[tuple[str, Query]]) -> None:
        size, failures = self._model.batch_size, 0
        with progress_bar(f"Asking {self._spec}", total=len(new), unit=" questions") as bar:
            for start in range(0, len(new), size):
                batch = dict(new[start : start + size])
                replies = zip(batch, self._model(list(batch.values())), strict=True)
                if answers := {key: answer for key, answer in replies if answer is not None}:
                    self._keep(answers)
                failures = 0 if answers else failures + len(batch)
                if failures >= _MAX_FAILURES_IN_A_ROW:
                    _log.warning("Stopped after %d failures; the same command goes on", failures)
                    return
                bar.update(len(batch))

    def _keep(self, answers: Mapping[str, str]) -> None:
        if self._is_stale:  # Only now is there something in the old answers' place.
            storage.remove(self._folder)
            self._is_stale = False
        name = f"{storage.fingerprint(list(answers))}.json"
        storage.write_manifest(self._folder / name, answers=answers)
        self._known |= answers
