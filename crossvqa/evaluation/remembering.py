"""Asks an outside model each question once, so that an interrupted evaluation resumes."""

import logging
from collections.abc import Sequence

from crossvqa import paths, storage
from crossvqa.data.picture_files import digest
from crossvqa.errors import InputError
from crossvqa.evaluation.answerers import Query
from crossvqa.evaluation.outside import Asking, OutsideAnswerer, picture_bytes
from crossvqa.paths import Path
from crossvqa.progress import progress_bar

# So many failures with no answer between them mean that the model is down.
_MAX_FAILURES_IN_A_ROW = 64

_log = logging.getLogger(__name__)


def ask(
    spec: str, asking: Asking, queries: Sequence[Query], cache: Path, refresh: bool = False
) -> list[str | None]:
    """Answers are kept under `cache` by model, prompt, picture and question. Failures are not."""
    folder = cache / storage.fingerprint(spec, asking)
    one_each = {query.image_path: query for query in queries}
    digests = {path: digest(picture_bytes(query)) for path, query in one_each.items()}
    keys = [storage.fingerprint(digests[query.image_path], query.question) for query in queries]
    files = [] if refresh else paths.matching(folder, "[!.]*.json")
    known = {k: v for file in files for k, v in storage.read_manifest(file)["answers"].items()}
    if reused := sum(key in known for key in keys):
        _log.info("Reusing %s earlier answers; --refresh asks again", f"{reused:,}")
    new = list({k: query for k, query in zip(keys, queries, strict=True) if k not in known}.items())
    if new:
        answerer, failures = OutsideAnswerer.named(spec, asking), 0
        with progress_bar(f"Asking {spec}", total=len(new), unit=" questions") as bar:
            for start in range(0, len(new), answerer.batch_size):
                batch = dict(new[start : start + answerer.batch_size])
                replies = zip(batch, answerer(list(batch.values())), strict=True)
                answers = {key: answer for key, answer in replies if answer is not None}
                if answers and refresh and not known:  # Only now is there something in their place.
                    storage.remove(folder)
                if answers:
                    name = f"{storage.fingerprint(list(answers))}.json"
                    storage.write_manifest(folder / name, answers=answers)
                known |= answers
                failures = 0 if answers else failures + len(batch)
                if failures >= _MAX_FAILURES_IN_A_ROW:
                    break
                bar.update(len(batch))
        if not any(key in known for key in keys):
            raise InputError(f"{spec} answered no question")
        if failures >= _MAX_FAILURES_IN_A_ROW:
            _log.warning("Stopped after %d failures in a row; the same command goes on", failures)
    return [known.get(key) for key in keys]
