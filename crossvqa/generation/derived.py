"""Writes a split that is made from other questions, and not by the generator."""

from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.data.splits import FILES, MANIFEST, RECORDS, GeneratedPair, Split, name_split
from crossvqa.generation.tfrecords import write_dataset
from crossvqa.metrics.diversity import compute_split_statistics
from crossvqa.runtime import storage


def write_split(
    target: Split,
    pairs: Sequence[GeneratedPair],
    about: str,
    manifest: Mapping[str, Any],
    more: Mapping[str, Mapping[str, Any]] | None = None,
    include_images: bool = True,
) -> None:
    """`more` holds, by id, further fields for the JSON Lines."""
    ordered = sorted(pairs, key=lambda pair: pair.image_id)
    source, style = ordered[0].image_source, ordered[0].style
    has_images = include_images and all(pair.image_path for pair in ordered)
    records = (target.relocatable({**vars(p), **(more or {}).get(p.id, {})}) for p in ordered)
    unfiltered: dict[str, Any] = {"filter_model": None, "rejected": {}, "removed_percent": {}}
    own = {"image_source": source, "style": style, "statistics": compute_split_statistics(ordered)}
    with storage.stage(target.folder, MANIFEST, FILES) as draft:
        draft.mkdir()
        name, version = name_split(source, style), target.folder.name
        write_dataset(draft, name, version, about, ordered, has_images)
        storage.write_lines(draft / RECORDS, records)
        storage.write_manifest(draft / MANIFEST, **{**unfiltered, **manifest, **own})
