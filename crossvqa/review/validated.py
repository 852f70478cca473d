"""Writes what people confirmed or corrected, beside what it came from."""

import dataclasses
from collections.abc import Mapping, Sequence

from crossvqa.data import splits
from crossvqa.data.splits import GeneratedPair, Split
from crossvqa.data.tables.delimited import format_csv
from crossvqa.diagnosis.question_set import Item
from crossvqa.generation.split_files import write_derived_split
from crossvqa.review.verdicts import Outcome, Verdict
from crossvqa.runtime import folders, paths, storage
from crossvqa.runtime.paths import Path

_ABOUT = "Generated questions that people found relevant, with answers that they confirmed or gave."

Judged = Mapping[str, Sequence[Verdict]]


def write_validated(raw: Split, pairs: Sequence[GeneratedPair], judged: Judged) -> None:
    """Keeps the reviewed pairs whose true answers are known, under their raw ids."""
    outcomes = ((p, Outcome.of(p.answers, judged[p.id])) for p in pairs if p.id in judged)
    known = [dataclasses.replace(p, answers=list(o.answers)) for p, o in outcomes if o.answers]
    # Two attempts at one question may both have been reviewed.
    kept = list({(pair.image_id, pair.question): pair for pair in known}.values())
    target = Split(raw.folder.with_name(splits.VALIDATED_VERSION))
    inputs = storage.fingerprint(raw.manifest["fingerprint"], [(p.id, p.answers) for p in kept])
    if not kept:
        folders.discard(target.folder, splits.MANIFEST, splits.FILES)
    elif target.manifest.get("fingerprint") != inputs:
        shown, manifest = (
            list(map(raw.with_own_image, kept)),
            raw.manifest | {"fingerprint": inputs},
        )
        has_images = raw.manifest["settings"]["include_images"]
        with storage.lock(raw.folder.parents[1], wait=True):
            write_derived_split(target, shown, _ABOUT, manifest, include_images=has_images)


def write_answers(file: Path, items: Sequence[Item], judged: Judged) -> None:
    """A table of the answers that people gave to a source's own questions, to use as a source."""
    rows = [
        [_image(item, file.parent), item.query.question, verdict.answer]
        for item in items
        if item.id in judged and Outcome.of((), judged[item.id]).is_relevant
        for verdict in judged[item.id]
        if verdict.given_answer
    ]
    if rows:
        storage.write_text(file, format_csv(["image", "question", "answer"], rows))
    else:
        storage.remove(file)


def _image(item: Item, folder: Path) -> str:
    return paths.make_relocatable(item.query.image_path or "", folder, top=folder.parent)
