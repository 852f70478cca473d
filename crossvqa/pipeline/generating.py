"""`generate`: splits for new pictures, from a finished run's models."""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa import paths, storage
from crossvqa.chunks import Shard
from crossvqa.data.example import Example
from crossvqa.data.prepared import NO_ROW, DataDir, Picture, PreparedSource
from crossvqa.errors import InputError, some
from crossvqa.generation.grid import GridWriter, held_out_pictures, trained_keys
from crossvqa.generation.subjects import Subjects
from crossvqa.paths import Path, PathLike
from crossvqa.pipeline.featurizing import featurize, picture_keys
from crossvqa.pipeline.inputs import NamedPaths, Source, read_sources
from crossvqa.pipeline.recipe import with_filter
from crossvqa.pipeline.trained import TrainedModels

_log = logging.getLogger(__name__)


def generate(
    run: PathLike,
    sources: NamedPaths,
    out: PathLike,
    *,
    data_dir: PathLike | None = None,
    filter_model: str | None = None,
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
        filter_model, features, columns: As for `run`. By default, the run's own filter model.
        shard_id, num_shards: Separate jobs can share the work. The last to end joins the splits.
        gin_files, gin_bindings, gin_search_paths: Change the run's settings, as in `Generation`.

    Returns:
        `splits`: each complete split's `image_source`, `style`, `statistics` and filters.
    """
    home, folder, shard = paths.as_path(run), paths.as_path(out), Shard(shard_id, num_shards)
    if (folder / "run.json").exists():
        raise InputError(f"{folder}: is a run, with splits of its own; choose another folder")
    if data_dir and num_shards > 1:
        raise InputError("shards cannot write to one --data_dir; each keeps its own features")
    bindings = with_filter(gin_bindings, filter_model)
    models, summary = TrainedModels.of_run(home, gin_files, bindings, gin_search_paths)
    recipe, generator = models.recipe, models.generator
    store = paths.as_path(data_dir) if data_dir else folder / "data" / f"shard-{shard_id}"
    read = read_sources(sources, features, columns, recipe.preparation.readers, [folder, store])
    trained = _trained_keys(home / Path(summary["data_dir"]), generator.manifest["sources"])
    candidates = {source.name: _pictures(source) for source in read}
    samples = held_out_pictures(candidates, trained, recipe.generation.max_pictures)
    if not samples:
        raise InputError(f"{some(sources)}: no picture that the run did not train on")

    @functools.lru_cache(maxsize=1)
    def subjects(name: str, pictures: tuple[Picture, ...]) -> Subjects | None:
        [source] = (source for source in read if source.name == name)
        storage.claim(store / name, "*")
        return _subjects(source, pictures, PreparedSource(store / name), models)

    def write(name: str, pictures: Sequence[Picture], style: str) -> list[dict[str, Any]]:
        found = subjects(name, tuple(pictures))
        return models.generate(found, style) if found else []

    storage.claim(folder, "data", "splits")
    with storage.locked(store):
        writer = GridWriter(folder / "splits", recipe.generation, models.fingerprint, write, shard)
        grid = writer.write(samples, models.habits(summary["top_question_shares"]))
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
    source: Source, pictures: Sequence[Picture], target: PreparedSource, models: TrainedModels
) -> Subjects | None:
    """Featurizes one chunk, so that a shard reads only its own pictures."""
    examples = [Example(p.image_id, p.image_id, p.path, part="test") for p in pictures]
    chunk = Source(source.name, examples, source.feature_files)
    found = featurize(chunk, target, models.recipe.preparation, None)
    _report(source, found.skipped)
    if not found.pictures:
        return None
    return models.subjects(source.name, found.pictures, found.store, found.featurizer)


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
