"""`export`: a run's splits, and its models' predictions, for other tools."""

import logging
from collections.abc import Callable

from crossvqa.answerers.chat import CHAT_PROMPT, ChatSettings
from crossvqa.errors import InputError, first_few
from crossvqa.export import cards, lmms_eval, official, parquet, training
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
_TRAIN, _WORK = "train", "_writing"

_log = logging.getLogger(__name__)


def export_splits(
    run: PathLike,
    format: str,
    out: PathLike,
    *,
    validated: bool = False,
    unfiltered: bool = False,
    prompt: str | None = None,
    max_images: int | None = None,
) -> dict[str, str]:
    """Writes a folder for each split, with its dataset card.

    Args:
        run: A finished run.
        format: `vqa` or `vizwiz`, each with the stored predictions; `parquet`; or `lmms-eval`.
            `train` has the run's writer make new pairs about training images, in one folder.
        out: The folder to fill.
        validated: Only the questions that people confirmed or corrected.
        unfiltered: With the pairs that the filter model rejected.
        prompt: For `lmms-eval` and `train`, with `{question}` in it.
        max_images: For `train`, the most of each source's. By default, as in the run.

    Returns:
        Each split's folder, by name.
    """
    if format not in (formats := [*_WRITERS, _TRAIN]):
        raise InputError(f"unknown format {format!r}; the formats are {first_few(formats)}")
    if (validated or unfiltered) if format == _TRAIN else max_images is not None:
        raise InputError(
            "only `train` takes --max_images, and it takes no --validated or --unfiltered"
        )
    finished, folder, settings = FinishedRun(run), paths.as_path(out), ChatSettings(prompt)
    if format == _TRAIN:
        return _export_training(finished, folder, settings.prompt or CHAT_PROMPT, max_images)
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


def _export_training(
    run: FinishedRun, folder: Path, prompt: str, max_images: int | None
) -> dict[str, str]:
    from crossvqa.runs.training_pairs import training_pairs  # It loads JAX.

    training.check_free(folder / _TRAIN)
    with storage.locked(folder, _WORK):
        if not (pairs := training_pairs(run, folder / _WORK, max_images)):
            raise InputError(f"the filters rejected every pair; see {folder / _WORK / 'splits'}")
        training.write_training(pairs, folder / _TRAIN, prompt, _writer(run))
    return {_TRAIN: str(folder / _TRAIN)}


def _writer(run: FinishedRun) -> str:
    if not (about := run.summary["generator_model"]):
        return f"`{run.summary['writer']}`, which is not part of crossvqa."
    return (
        f"`{about['network']}`, at step {about['step']:,} of the `{run.summary['recipe']}` recipe, "
        f"trained on {', '.join(about['sources'])}."
    )
