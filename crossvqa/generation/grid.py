"""Writes a grid: every source's held-out pictures in every style."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from crossvqa import storage
from crossvqa.data import splits
from crossvqa.data.prepared import Picture, PreparedSource
from crossvqa.data.splits import Split
from crossvqa.generation import tfrecords
from crossvqa.generation.filters import REASONS
from crossvqa.generation.pairs import Generation, PairGenerator
from crossvqa.metrics.statistics import split_statistics

_log = logging.getLogger(__name__)


def held_out_pictures(sources: Sequence[PreparedSource], limit: int) -> dict[str, list[Picture]]:
    """For each source that has any, a fixed sample of the pictures that no model trained on.

    Pictures are compared by their bytes, so a copy under another name or source counts too.
    """
    trained = {p.key for source in sources for p in source.pictures.values() if p.trained}
    samples = {}
    for source in sources:
        unseen = {p.key: p for p in source.pictures.values() if p.key not in trained}
        ordered = sorted(unseen.values(), key=lambda p: storage.stable_fraction(p.image_id))
        if ordered:
            samples[source.name] = ordered[:limit]
        elif source.pictures:
            _log.warning("%s is not in the grid: all its pictures were trained on", source.name)
    return samples


def write_grid(
    folder: Path,
    sources: Sequence[PreparedSource],
    styles: Sequence[str],
    settings: Generation,
    models: str,
    load: Callable[[], PairGenerator],
) -> list[Split]:
    """Writes the splits whose inputs changed.

    Args:
        models: A fingerprint of the generator and the tagger.
        load: Loads them. It is not called if every split is up to date.
    """
    samples = held_out_pictures(sources, settings.max_pictures)
    grid = []
    for source in (source for source in sources if source.name in samples):
        pictures = samples[source.name]
        seen = [(p.image_id, p.key, source.labels[p.row]) for p in pictures]
        for style in styles:
            target = folder / splits.split_name(source.name, style) / splits.VERSION
            inputs = storage.fingerprint(models, settings, seen, style)
            if Split(target).manifest.get("fingerprint") != inputs:
                _write_split(target, source, pictures, style, load(), inputs)
            grid.append(Split(target))
    return grid


def _write_split(
    target: Path,
    source: PreparedSource,
    pictures: Sequence[Picture],
    style: str,
    generator: PairGenerator,
    inputs: str,
) -> None:
    name = target.parent.name
    _log.info("Generating %s from %d pictures", name, len(pictures))
    pairs, rejected = generator.generate(source, pictures, style)
    include_pictures = generator.settings.include_pictures
    if include_pictures and not all(picture.path for picture in pictures):
        _log.warning("%s holds no picture bytes: some pictures have features and no file", name)
        include_pictures = False
    with storage.staged(target) as draft:
        draft.mkdir()
        if pairs:
            tfrecords.write_dataset(draft, name, pairs, include_pictures)
        else:
            _log.warning("%s is empty, and has no TFRecords; train the generator longer", name)
        kept = [dataclasses.asdict(pair) for pair in pairs]
        for file, records in ((splits.RECORDS, kept), (splits.REJECTED, rejected)):
            storage.write_lines(draft / file, map(Split(target).relocatable, records))
        storage.write_manifest(
            draft / splits.MANIFEST,
            fingerprint=inputs,
            image_source=source.name,
            style=style,
            settings=storage.describe(generator.settings),
            statistics=split_statistics(pairs),
            rejected={why: sum(r["reason"] == why for r in rejected) for why in REASONS},
        )
