"""`generate`: splits for new pictures, from a finished run's models."""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa import paths, storage
from crossvqa.chunks import Shard
from crossvqa.data.example import Example
from crossvqa.data.features import FeatureBank
from crossvqa.data.prepared import NO_ROW, DataDir, Picture, PreparedSource
from crossvqa.errors import InputError, some
from crossvqa.generation.grid import GridWriter, held_out_pictures, trained_keys
from crossvqa.generation.pairs import Subjects
from crossvqa.paths import Path, PathLike
from crossvqa.pipeline import settings
from crossvqa.pipeline.featurizing import featurize, label_rows, picture_keys
from crossvqa.pipeline.inputs import NamedPaths, Source, read_sources
from crossvqa.pipeline.recipe import Preparation, Recipe
from crossvqa.pipeline.trained import TrainedModels
from crossvqa.training.saved_model import SavedModel

_log = logging.getLogger(__name__)


def generate(
    run: PathLike,
    sources: NamedPaths,
    out: PathLike,
    *,
    data_dir: PathLike | None = None,
    features: NamedPaths | None = None,
    columns: Mapping[str, str] | None = None,
    shard_id: int = 0,
    num_shards: int = 1,
    gin_files: Sequence[PathLike] = (),
    gin_bindings: Sequence[str] = (),
    gin_search_paths: Sequence[PathLike] = (),
) -> dict[str, Any]:
    """Writes `out/splits` for new pictures, in every style that a run learned.

    Args:
        run: A finished run. Nothing in it changes.
        sources: From a name to a folder or file, or to a list of them. Only pictures are used.
        out: The folder to fill.
        data_dir: Keeps the features here, and uses those that it has.
        features, columns: As for `run`.
        shard_id, num_shards: Separate jobs can share the work. The last to end joins the splits.
        gin_files, gin_bindings, gin_search_paths: Change the run's settings, as in `Generation`.

    Returns:
        `splits`: each complete split's `image_source`, `style`, `statistics` and `rejected`.
    """
    home, folder, shard = paths.as_path(run), paths.as_path(out), Shard(shard_id, num_shards)
    if not (summary := storage.read_manifest(home / "run.json")):
        raise InputError(f"{home}: not a finished run")
    if (folder / "run.json").exists():
        raise InputError(f"{folder}: is a run, with splits of its own; choose another folder")
    if data_dir and num_shards > 1:
        raise InputError("shards cannot write to one --data_dir; each keeps its own features")
    files = [home / "config.gin", *gin_files]
    [recipe], _ = settings.configure([Recipe], files, gin_bindings, gin_search_paths)
    store = paths.as_path(data_dir) if data_dir else folder / "data" / f"shard-{shard_id}"
    read = read_sources(sources, features, columns, recipe.preparation.readers, [folder, store])
    generator, tagger = (SavedModel(home / "models" / name) for name in ("generator", "tagger"))
    models = TrainedModels(generator, tagger, summary["pictured_styles"], recipe)
    trained = _trained_keys(home / Path(summary["data_dir"]), generator.manifest["sources"])
    candidates = {source.name: _pictures(source) for source in read}
    samples = held_out_pictures(candidates, trained, recipe.generation.max_pictures)
    if not samples:
        raise InputError(f"{some(sources)}: no picture that the run did not train on")

    @functools.cache
    def subjects(name: str, pictures: tuple[Picture, ...]) -> Subjects | None:
        [source] = (source for source in read if source.name == name)
        storage.claim(store / name, "*")
        target = PreparedSource(store / name)
        return _subjects(source, pictures, target, recipe.preparation, generator.vocabulary.labels)

    def write(name: str, pictures: Sequence[Picture], style: str) -> list[dict[str, Any]]:
        found = subjects(name, tuple(pictures))
        return models.generate(found, style) if found else []

    storage.claim(folder, "data", "splits")
    with storage.locked(store):
        writer = GridWriter(folder / "splits", recipe.generation, models.fingerprint, write, shard)
        grid = writer.write(samples, summary["styles"])
    return {"splits": {split.name: split.summary() for split in grid}}


def _pictures(source: Source) -> list[Picture]:
    """Every picture of a source, before any has features."""
    files = {e.image_id: e.image_path for e in source.examples if source.may_have_picture(e)}
    keys, skipped = picture_keys(source, files)
    _report(source, skipped)
    return [
        Picture(image_id, files[image_id], key, NO_ROW, False) for image_id, key in keys.items()
    ]


def _subjects(
    source: Source,
    pictures: Sequence[Picture],
    target: PreparedSource,
    preparation: Preparation,
    labels: list[str],
) -> Subjects | None:
    """Featurizes one chunk, so that a shard reads only its own pictures."""
    examples = [Example(p.image_id, p.image_id, p.path, part="test") for p in pictures]
    found = featurize(
        Source(source.name, examples, source.feature_files), target, preparation, None
    )
    _report(source, found.skipped)
    if not found.pictures:
        return None
    rows = [picture.row for picture in found.pictures]
    named = label_rows(found.store, rows, found.featurizer, labels, preparation.num_labels)
    bank = FeatureBank({source.name: found.store}, found.featurizer)
    return Subjects(source.name, found.pictures, named, bank)


def _report(source: Source, skipped: Mapping[str, str]) -> None:
    for file, reason in skipped.items():
        _log.warning("%s: skipped %s: %s", source.name, file, reason)


def _trained_keys(data_folder: Path, names: Sequence[str]) -> set[str]:
    sources = DataDir(data_folder).sources
    if absent := [name for name in names if name not in sources]:
        _log.warning(
            "%s lacks %s, so pictures that the run trained on cannot be left out",
            *(data_folder, some(absent)),
        )
    return trained_keys(sources[name] for name in names if name in sources)
