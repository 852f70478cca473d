"""The sources that `diagnose` is given, and the run without a grid that keeps them."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from crossvqa.data.example import Example
from crossvqa.data.prepared import NO_ROW, ImageRecord, PreparedSource
from crossvqa.data.sources import hold_out, read_source
from crossvqa.diagnosis.question_set import QuestionSet, format_left_out, sort_questions
from crossvqa.errors import InputError, spell_argument
from crossvqa.preparation.data_folder import write_listed
from crossvqa.preparation.featurizing import compute_image_keys
from crossvqa.preparation.named_sources import (
    NamedPaths,
    Source,
    list_origins,
    locate_source,
    warn_of_missing,
)
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path

_FILES = ("run.json", "data", "results", "review", "report", "report.html")


@dataclasses.dataclass(frozen=True)
class TestedSource:
    """A source with the keys of its images, and why other files cannot be read."""

    source: Source
    keys: Mapping[str, str]
    skipped: Mapping[str, str]

    @functools.cached_property
    def images(self) -> list[ImageRecord]:
        files, trained = self.source.get_image_files(), self.source.find_trained_images()
        return [ImageRecord(i, files[i], key, NO_ROW, i in trained) for i, key in self.keys.items()]


def read_tested(
    sources: NamedPaths,
    columns: Mapping[str, str],
    encoding: str | None,
    predictions: Sequence[Path],
    out: Path | None,
    split: str | None = None,
) -> list[TestedSource]:
    """Reads the sources. Nothing is trained here, so a question that names no part is asked too.

    The files of predictions and the output folder belong to no source, even if they are inside one.

    Args:
        split: The one part to test. The parts are then those that `prepare` would give.
    """
    found, apart = [], [path for path in (*predictions, out) if path]
    for name, given in sources.items():
        named = locate_source(name, given, [out] if out else [])
        part = None if split else "val"
        read = read_source(named, columns, default_part=part, encoding=encoding, apart=apart)
        if split:
            read = [example for example in hold_out(read) if example.part in ("train", split)]
        source = Source(name, read, for_training=False, origins=list_origins(given))
        held_out = [example for example in read if example.part != "train"]
        warn_of_missing(name, source.find_tested_questions() or held_out, "left out")
        keys, skipped = compute_image_keys(source, source.get_image_files())
        found.append(TestedSource(source, keys, skipped))
    return found


def list_questions(sources: Sequence[TestedSource]) -> QuestionSet:
    """Returns the sources' questions that can be asked. Each source must have some."""
    found = {tested.source.name: _find_usable(tested) for tested in sources}
    whole = QuestionSet.of([], {name: usable for name, (usable, _) in found.items()})
    return dataclasses.replace(
        whole.with_images({tested.source.name: tested.images for tested in sources}),
        left_out={name: counts for name, (_, counts) in found.items() if counts},
    )


def keep_sources(folder: Path, sources: Sequence[TestedSource], home: str) -> FinishedRun:
    """Makes a run of them, or adds them to one. A source that a result rests on cannot change."""
    earlier = storage.read_manifest(folder / "run.json")
    if "sources" not in earlier and any(
        (folder / name).exists() for name in ("run.json", "config.gin", "splits")
    ):
        raise InputError(
            f"{folder}: holds a run with a grid. Give another {spell_argument('out')}, or "
            "diagnose that run itself"
        )
    with storage.lock(folder, *_FILES, wait=True):
        earlier = storage.read_manifest(folder / "run.json")
        results = FinishedRun(folder).read_results() if earlier else {}
        contents = dict(earlier.get("sources", {}))
        for tested in sources:
            name, content = tested.source.name, _fingerprint(tested)
            users = [user for user, result in results.items() if name in result["real"]]
            if users and contents.get(name) != content:
                raise InputError(
                    f"{name} has other questions or images than when {folder} got its result "
                    f"{users[0]}. Give the source another name, or give another "
                    f"{spell_argument('out')}"
                )
            contents[name] = content
        written = _write_changed(folder / "data", sources, earlier.get("written", {}))
        storage.write_manifest(
            folder / "run.json",
            home=earlier["home"] if results else home,
            data_dir="data",
            sources=contents,
            written=written,
            styles=[],
            splits={},
        )
    return FinishedRun(folder)


def _write_changed(
    data: Path, sources: Sequence[TestedSource], earlier: Mapping[str, str]
) -> dict[str, str]:
    """Returns a digest of each source that the folder then has.

    A source that has not changed is left alone, since another command may be reading it.
    """
    storage.claim(data)
    written = dict(earlier)
    for tested in sources:
        name, whole = tested.source.name, [tested.source.examples, sorted(tested.keys.items())]
        digest = storage.digest(ascii(whole).encode())
        if written.get(name) != digest or not PreparedSource(data / name).manifest:
            storage.claim(data / name, "*")
            write_listed(tested.source, data, tested.images, tested.skipped)
            written[name] = digest
    return written


def _find_usable(tested: TestedSource) -> tuple[list[Example], dict[str, int]]:
    usable, counts = sort_questions(
        tested.source.examples,
        tested.images,
        lambda example: "unreadable_image" if example.image_path else "missing_image",
    )
    if not usable:
        found = f"; it has {format_left_out(counts)}" if counts else ""
        raise InputError(f"{tested.source.name}: no held-out question can be asked{found}")
    return usable, counts


def _fingerprint(tested: TestedSource) -> str:
    """Hashes only the questions that are asked, so that a source can gain others."""
    traffic = (e for e in tested.source.examples if e.question and e.part != "train")
    rows = (
        (
            e.id,
            tested.keys.get(e.image_id),
            e.question,
            e.answers,
            e.choices,
            e.rule,
            *filter(None, [e.context]),
            *map(tested.keys.get, e.more_images),
        )
        for e in tested.source.find_tested_questions() or traffic
    )
    return storage.fingerprint(sorted(map(ascii, rows)))
