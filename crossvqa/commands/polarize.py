"""`polarize`: yes/no twins of a source's or a grid's open questions."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, cast

from crossvqa.chat.cache import CachedModel, find_replies
from crossvqa.chat.interface import ONE_TILE, ChatSettings, Spec
from crossvqa.commands import result_types
from crossvqa.data import splits
from crossvqa.data.example import Example
from crossvqa.data.image_files import map_images
from crossvqa.data.images import compute_image_key
from crossvqa.data.polar_twins import make_twin_examples
from crossvqa.data.prepared import DataDir
from crossvqa.data.sources import read_parts, resolve_paths
from crossvqa.data.splits import GeneratedPair, Split
from crossvqa.errors import InputError, list_some
from crossvqa.generation.split_files import write_derived_split
from crossvqa.generation.twins import TwinWriter
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path, PathLike
from crossvqa.text.english.polar_twins import NOT_ENGLISH
from crossvqa.text.questions import find_prefix

_ABOUT = (
    "Yes/no twins of open questions, written by rule or by a model. No person has checked them."
)

_log = logging.getLogger(__name__)

_Found = tuple[dict[str, list[Example]], Counter[str]]


def polarize(
    path: PathLike,
    out: PathLike | None = None,
    *,
    split: str | None = None,
    data_dir: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    writer: Spec | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    writer_settings: Mapping[str, Any] | None = None,
) -> result_types.Twins:
    """Turns each open question into one answered yes and one answered no.

    Args:
        path: A source, an annotation file, a run or one of its splits.
        out: Gets a split for each of its parts.
        split: Only this part.
        data_dir: Where `prepare` put these images' labels, which no false answer may then be.
            A run's splits use the run's.
        columns: Maps a table's standard column names to its own headers.
        encoding: That of the text files, if it is not UTF-8.
        writer: A chat model or its SPEC, which writes those that the rules cannot.
        base_url, api_key_env, writer_settings: As for `run`.

    Returns:
        `records`, as `records` gives them and each with its `source_id`; `open_questions`;
        `skipped`, from reason to count; and `splits`, from name to folder.
    """
    records, skipped, written = [], Counter[str](), {}
    shared = ChatSettings(base_url, api_key_env, processor=ONE_TILE)
    settings = shared.for_role("writer", writer_settings)
    write = _twin_writer(writer, settings, str(paths.as_path(path))) if writer else None
    for (source, style), (twins, reasons) in _twins(
        path, split, data_dir, columns, encoding, write
    ):
        skipped += reasons
        pairs = {key: [_pair(e, source, style) for e in both] for key, both in twins.items()}
        records += [
            vars(pair) | {"split": example.part, "source_id": key}
            for key, both in twins.items()
            for example, pair in zip(both, pairs[key], strict=True)
        ]
        if out and twins:
            name = splits.name_split(source, style)
            written[name] = str(target := paths.as_path(out) / name / splits.VERSION)
            more = {pair.id: {"source_id": key} for key, both in pairs.items() for pair in both}
            flat = [pair for both in pairs.values() for pair in both]
            with storage.lock(paths.as_path(out), name):
                write_derived_split(Split(target), flat, _ABOUT, {"skipped": dict(reasons)}, more)
    if write:
        write.model.finish()
    if not (count := len(records) // 2 + skipped.total()):
        raise InputError(f"{path}: has no answered question that is not already yes/no")
    if write and write.model.failed_calls:
        _log.warning("%d calls failed. The same command asks again", write.model.failed_calls)
    if skipped[NOT_ENGLISH] > count / 2:
        _log.warning(
            "Most of these questions are not in English, which is all that the rules read. "
            "A --writer that knows their language can make their twins"
        )
    return {
        "records": cast(list[result_types.Record], records),
        "open_questions": count,
        "skipped": dict(skipped),
        "splits": written,
    }


def _twin_writer(spec: Spec, settings: ChatSettings, job: str) -> TwinWriter:
    model = CachedModel(spec, settings, find_replies(None), job)
    model.load("writer")
    return TwinWriter(model)


def _twins(
    path: PathLike,
    split: str | None,
    data_dir: PathLike | None,
    columns: Mapping[str, str] | None,
    encoding: str | None,
    write: TwinWriter | None,
) -> Iterator[tuple[tuple[str, str], _Found]]:
    """For each part, the source and style that name its split, and its twins."""
    [first, *_] = resolve_paths(path)
    grid = splits.find_splits(first)
    if grid and not data_dir and ((run := grid[0].folder.parents[2]) / "run.json").exists():
        if not (chosen := [one for one in grid if split in (None, "test", one.name)]):
            raise InputError(
                f"{path}: has no split {split!r}; it has {list_some(s.name for s in grid)}"
            )
        finished = FinishedRun(run)
        for one in chosen:
            yield _cell(one), finished.twins(one, write)
        return
    cells = {one.name if grid[1:] else "test": _cell(one) for one in grid}
    source = "_".join(re.findall("[a-z0-9]+", first.stem.lower())) or "source"
    for part, examples in read_parts(path, split, columns, encoding=encoding).items():
        labels = _labels(paths.as_path(data_dir), examples) if data_dir else lambda _: ()
        yield (
            cells.get(part, (source, f"{part}_polar")),
            make_twin_examples(examples, labels, write),
        )


def _cell(split: Split) -> tuple[str, str]:
    return split.manifest["image_source"], f"{split.manifest['style']}_polar"


def _labels(folder: Path, examples: Sequence[Example]) -> Callable[[Example], Collection[str]]:
    if not (sources := DataDir(folder).sources):
        raise InputError(f"{folder}: holds no prepared data; run `crossvqa prepare` on it")
    known = {p.key: s.labels[p.row] for s in sources.values() for p in s.images.values()}
    keys, _ = map_images(
        compute_image_key, sorted({e.image_path for e in examples if e.image_path})
    )
    return lambda example: known.get(keys.get(example.image_path or "", ""), ())


def _pair(example: Example, source: str, style: str) -> GeneratedPair:
    answers = list(example.answers)
    return GeneratedPair(
        *(example.id, example.image_id, example.image_path, example.question, answers),
        *(source, style, find_prefix(example.question), "binary", answers),
        score=0.0,
    )
