"""The sources that `diagnose` is given, and the run without a grid that keeps them."""

import dataclasses
from collections.abc import Mapping, Sequence

from crossvqa.data.prepared import NO_ROW, ImageRecord
from crossvqa.data.sources import read_source
from crossvqa.diagnosis import left_out
from crossvqa.diagnosis.question_set import QuestionSet
from crossvqa.errors import InputError
from crossvqa.preparation.data_folder import write_listed
from crossvqa.preparation.inputs import NamedPaths, Source, locate_source, warn_of_missing
from crossvqa.preparation.keys import image_keys
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path

_FILES = ("run.json", "data", "results", "review", "report", "report.html")


def read_tested(
    sources: NamedPaths,
    columns: Mapping[str, str],
    encoding: str | None,
    predictions: Path | None,
    out: Path | None,
) -> list[Source]:
    """Nothing is trained here, so a question that names no part is asked too.

    The file of predictions and the output folder belong to no source, even if they are inside one.
    """
    found, apart = [], [path for path in (predictions, out) if path]
    for name, given in sources.items():
        named = locate_source(name, given, [out] if out else [])
        read = read_source(named, columns, default_part="val", encoding=encoding, apart=apart)
        warn_of_missing(name, [e for e in read if e.part != "train" and e.answers], "left out")
        found.append(Source(name, read, for_training=False))
    return found


def list_questions(sources: Sequence[Source]) -> QuestionSet:
    real, others = {}, dict[str, dict[str, int]]()
    for source in sources:
        real[source.name], counts = left_out.sorted_out(
            source.examples, lambda e: None if e.image_path else "missing_image"
        )
        if not real[source.name]:
            found = f"; it has {left_out.spelled(counts)}" if counts else ""
            raise InputError(
                f"{source.name}: no held-out question has both an image and an answer{found}"
            )
        others |= {source.name: counts} if counts else {}
    return dataclasses.replace(QuestionSet.of([], real), left_out=others)


def keep_sources(folder: Path, sources: Sequence[Source], home: str) -> FinishedRun:
    """Makes a run of them, or adds them to one. A source that a result rests on cannot change."""
    earlier = storage.read_manifest(folder / "run.json")
    if "sources" not in earlier and any(
        (folder / name).exists() for name in ("run.json", "config.gin", "splits")
    ):
        raise InputError(
            f"{folder}: holds a run with a grid. Give another --out, or diagnose that run itself"
        )
    with storage.locked(folder, *_FILES, wait=True):
        earlier = storage.read_manifest(folder / "run.json")
        results = FinishedRun(folder).results() if earlier else {}
        contents, listed = dict(earlier.get("sources", {})), []
        for source in sources:
            shown = {e.image_id: e.image_path for e in source.examples if e.part != "train"}
            keys, skipped = image_keys(source, {i: file for i, file in shown.items() if file})
            content = _fingerprint(source, keys)
            users = [name for name, result in results.items() if source.name in result["real"]]
            if users and contents.get(source.name) != content:
                raise InputError(
                    f"{source.name} has other questions or images than when {folder} got its "
                    f"result {users[0]}. Give the source another name, or give another --out"
                )
            contents[source.name] = content
            images = [ImageRecord(i, shown[i], key, NO_ROW, False) for i, key in keys.items()]
            listed.append((source, images, skipped))
        storage.claim(folder / "data")
        for source, images, skipped in listed:
            storage.claim(folder / "data" / source.name, "*")
            write_listed(source, folder / "data", images, skipped)
        storage.write_manifest(
            folder / "run.json",
            home=earlier["home"] if results else home,
            data_dir="data",
            sources=contents,
            styles=[],
            splits={},
        )
    return FinishedRun(folder)


def _fingerprint(source: Source, keys: Mapping[str, str]) -> str:
    """Of the answered questions, so that a source can gain others."""
    tested = source.tested_questions()
    rows = ((e.id, keys.get(e.image_id), e.question, e.answers, e.choices, e.rule) for e in tested)
    return storage.fingerprint(sorted(map(ascii, rows)))
