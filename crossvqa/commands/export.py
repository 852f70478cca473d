"""`export`: a run's splits, and its models' predictions, for other tools."""

import logging
from collections.abc import Callable

from crossvqa.answerers.chat import CHAT_PROMPT, ChatSettings
from crossvqa.errors import InputError, first_few
from crossvqa.export import cards, lmms_eval, official, parquet
from crossvqa.export.contents import Contents
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path, PathLike

_WRITERS: dict[str, Callable[[Contents, Path], None]] = {
    "vqa": official.write_vqa,
    "vizwiz": official.write_vizwiz,
    "parquet": parquet.write_parquet,
    "lmms-eval": parquet.write_parquet,
}
_CARD, _MANIFEST = "README.md", "export.json"

_log = logging.getLogger(__name__)


def export_splits(
    run: PathLike,
    format: str,
    out: PathLike,
    *,
    validated: bool = False,
    unfiltered: bool = False,
    prompt: str | None = None,
) -> dict[str, str]:
    """Writes a folder for each split, with its dataset card.

    Args:
        run: A finished run.
        format: `vqa` or `vizwiz`, each with the stored predictions; `parquet`; or `lmms-eval`.
        out: The folder to fill.
        validated: Only the questions that people confirmed or corrected.
        unfiltered: With the pairs that the filter model rejected.
        prompt: lmms-eval's, with `{question}` in it.

    Returns:
        Each split's folder, by name.
    """
    if format not in _WRITERS:
        raise InputError(f"unknown format {format!r}; the formats are {first_few(_WRITERS)}")
    finished, folder, settings = FinishedRun(run), paths.as_path(out), ChatSettings(prompt)
    grid = list(finished.validated.values()) if validated else finished.grid
    if not grid:
        raise InputError(f"{finished.folder}: no split is validated yet; see `crossvqa review`")
    earlier = storage.read_manifest(folder / _MANIFEST).get("format")
    if earlier != format and (held := paths.matching(folder, "i_*_qa_*")):
        raise InputError(f"{folder}: holds {held[0].name} in another layout; choose another folder")
    storage.claim(folder, _MANIFEST, *lmms_eval.FILES)
    storage.write_manifest(folder / _MANIFEST, format=format)
    reviewed, results, written = finished.review_tables()["splits"], finished.results(), {}
    for split in grid:
        chosen = finished.pairs[split.name] if unfiltered and not validated else split.pairs()
        if not (pairs := list(map(split.with_own_image, chosen))):
            _log.warning("Leaving out %s, which is empty", split.name)
            continue
        complete = {
            name: result["predictions"]
            for name, result in results.items()
            if all(result["predictions"].get(pair.id) is not None for pair in pairs)
        }
        contents = Contents(split.name, pairs, complete)
        card = cards.card(contents, split, _writer(finished), reviewed[split.name])
        with storage.staged(folder / split.name, _CARD) as draft:
            draft.mkdir()
            _WRITERS[format](contents, draft)
            (draft / _CARD).write_text(card)
        written[split.name] = str(folder / split.name)
    if format == "lmms-eval":
        lmms_eval.write_tasks(folder, list(written), settings.prompt or CHAT_PROMPT)
    return written


def _writer(run: FinishedRun) -> str:
    if not (about := run.summary["generator_model"]):
        return f"`{run.summary['writer']}`, which is not part of crossvqa."
    return (
        f"`{about['network']}`, at step {about['step']:,} of the `{run.summary['recipe']}` recipe, "
        f"trained on {', '.join(about['sources'])}."
    )
