"""Writes what people confirmed or corrected, beside what it came from."""

import dataclasses
from collections.abc import Sequence

from crossvqa.data import splits
from crossvqa.data.splits import GeneratedPair, Split
from crossvqa.data.tables.delimited import format_csv
from crossvqa.diagnosis.question_set import Item
from crossvqa.generation.split_files import write_derived_split
from crossvqa.review.verdicts import Consensus, Judged
from crossvqa.runtime import folders, paths, storage
from crossvqa.runtime.paths import Path

_ABOUT = "Generated questions that people found relevant, with answers that they confirmed or gave."


def write_validated(raw: Split, pairs: Sequence[GeneratedPair], judged: Judged) -> None:
    """Writes the reviewed pairs whose true answers are known, under their raw ids."""
    # Two attempts at one question may both have been reviewed.
    known = {}
    for pair in pairs:
        if pair.id not in judged:
            continue
        if answers := Consensus.from_verdicts(pair.answers, judged[pair.id]).answers:
            known[pair.image_id, pair.question] = dataclasses.replace(pair, answers=list(answers))
    kept = list(known.values())
    target = Split(raw.folder.with_name(splits.VALIDATED_VERSION))
    inputs = storage.fingerprint(raw.manifest["fingerprint"], [(p.id, p.answers) for p in kept])
    if not kept:
        folders.discard(target.folder, splits.MANIFEST, splits.FILES)
    elif target.manifest.get("fingerprint") != inputs:
        shown = [raw.with_own_image(pair) for pair in kept]
        manifest = raw.manifest | {"fingerprint": inputs}
        has_images = raw.manifest["settings"]["include_images"]
        with storage.lock(raw.folder.parents[1], wait=True):
            write_derived_split(target, shown, _ABOUT, manifest, include_images=has_images)


def write_answers(file: Path, items: Sequence[Item], judged: Judged) -> None:
    """Writes the answers that people gave to a source's own questions, as a table to read again."""
    rows = [
        [_locate_image(item, file.parent), item.query.question, verdict.answer]
        for item in items
        if item.id in judged and Consensus.from_verdicts((), judged[item.id]).is_relevant
        for verdict in judged[item.id]
        if verdict.given_answer
    ]
    if rows:
        storage.write_text(file, format_csv(["image", "question", "answer"], rows))
    else:
        storage.remove(file)


def _locate_image(item: Item, folder: Path) -> str:
    return paths.make_relocatable(item.query.image_path or "", folder, top=folder.parent)
