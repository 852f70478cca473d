"""`generate`: splits for new images, in a finished run's styles."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.chat.interface import Spec
from crossvqa.commands import result_types
from crossvqa.config.overrides import Overrides
from crossvqa.data.prepared import NO_ROW, ImageRecord, PreparedSource
from crossvqa.errors import InputError, list_some, spell_argument
from crossvqa.generation.assembly import Assembly
from crossvqa.generation.candidates import Candidate, Filter, Writer
from crossvqa.generation.filters.checker import MIN_QUESTIONS, sample_human_questions
from crossvqa.generation.images import (
    SourceImage,
    collect_example_keys,
    collect_trained_keys,
    index_images,
    sample_held_out,
)
from crossvqa.generation.settings import Generation
from crossvqa.generation.writers.policy import choose_policy
from crossvqa.preparation.data_folder import write_listed
from crossvqa.preparation.featurizing import (
    compute_image_keys,
    decode_and_compute_key,
    warn_of_skipped,
)
from crossvqa.preparation.named_sources import NamedPaths, Source, read_sources
from crossvqa.report.correctness import list_split_warnings
from crossvqa.runs import inputs, trained
from crossvqa.runs.finished import GENERATED_SOURCES, FinishedRun, write_generated_manifest
from crossvqa.runs.writing import REPLIES, WritingJob
from crossvqa.runtime import paths, servers, storage
from crossvqa.runtime.chunks import Shard
from crossvqa.runtime.paths import Path, PathLike

_log = logging.getLogger(__name__)


@servers.stop_afterwards()
def generate(
    run: PathLike,
    sources: NamedPaths,
    out: PathLike,
    *,
    data_dir: PathLike | None = None,
    writer: Writer | Spec | None = None,
    checker: Spec | None = None,
    max_images: int | None = None,
    correctness: float | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    writer_settings: Mapping[str, Any] | None = None,
    checker_settings: Mapping[str, Any] | None = None,
    filter_model_settings: Mapping[str, Any] | None = None,
    processor: Mapping[str, Any] | None = None,
    filters: Sequence[str | Filter] | None = None,
    filter_model: Spec | None = None,
    features: NamedPaths | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    shard_id: int = 0,
    num_shards: int = 1,
    gin_files: Sequence[PathLike] = (),
    gin_bindings: Sequence[str] = (),
    gin_search_paths: Sequence[PathLike] = (),
) -> result_types.Generated:
    """Writes `out/splits` for new images, in every style that a run learned.

    Args:
        run: A finished run. Nothing in it changes.
        sources: From a name to a folder or file, or to a list of them. Their questions make no
            style, but can calibrate a checker.
        out: The folder to fill. `diagnose`, `review`, `report` and `export` take it as a run.
        data_dir: Keeps the features here, and uses those that it has.
        writer, checker, max_images, correctness, processor: As for `run`. By default, those of
            the run's gin settings.
        filters, filter_model, writer_settings, checker_settings, filter_model_settings: Likewise.
        base_url, api_key_env: As for `run`. Those that the run stored are never used.
        features, columns, encoding: As for `run`.
        shard_id, num_shards: Separate jobs can share the work. The last to end joins the splits.
        gin_files, gin_bindings, gin_search_paths: Change the run's settings, as in `Generation`.

    Returns:
        `splits`: each complete split's `image_source`, `style`, `statistics`, filters and
        `check`. `warnings`: sentences on what is wrong with them.
    """
    overrides = Overrides.from_arguments(locals())
    folder, shard = paths.as_path(out), Shard(shard_id, num_shards)
    if (folder / "run.json").exists():
        raise InputError(f"{folder}: is a run, with splits of its own; choose another folder")
    if data_dir and num_shards > 1:
        raise InputError(
            f"shards cannot write to one {spell_argument('data_dir')}; each keeps its own features"
        )
    finished = FinishedRun(run)
    recipe = trained.read_recipe(finished, gin_files, gin_bindings, gin_search_paths, overrides)
    trained.leave_accelerators_to_server(recipe)
    trained.warn_of_lost_objects(finished, overrides)
    settings, preparation = recipe.generation, recipe.preparation
    networks = None if settings.writer else trained.open_run_networks(finished, recipe)
    store = paths.as_path(data_dir or folder / "data" / f"shard-{shard_id}")
    readers, outputs = preparation.readers, [store, folder]
    read = read_sources(sources, features, columns, readers, outputs, encoding, for_training=False)
    trained_on = _find_trained_keys(finished)
    storage.claim(folder, "data", "splits")
    storage.claim(store)
    listed = {source.name: _list_images(source, trained_on, store) for source in read}
    images = {s.name: index_images(s.name, listed[s.name][0], s.examples) for s in read}
    found = {name: own.values() for name, own in images.items()}
    styled = (s for name, s in finished.data.sources.items() if name in finished.summary["styles"])
    samples = sample_held_out(found, trained_on | collect_example_keys(styled), settings.max_images)
    if not samples:
        raise InputError(
            f"{list_some(sources)}: no image that the run did not train on or use as an example"
        )
    policy, loader = choose_policy(settings), None
    if policy.needs_features:
        from crossvqa.generation.features import NewFeatures

        vocabulary = networks.vocabulary if networks else finished.data.vocabulary
        loader = NewFeatures(read, store, preparation, vocabulary, settings)
    else:  # No featurizer will find the images that cannot be read.
        samples = {
            s.name: _keep_readable(s, samples[s.name], store) for s in read if s.name in samples
        }
    job = WritingJob(recipe, folder)
    styles = trained.read_run_styles(finished, networks.vocabulary if networks else None)
    human = _sample_human(finished, read, images, settings) if policy.checker_spec else {}
    assembly = Assembly(settings, job.models, networks, loader, styles, human)
    grid = assembly.build_grid(folder / "splits", shard)
    if job.models.list_models():
        storage.claim(folder, REPLIES)
    wanted = {j.name: j.fingerprint for row in grid.list_jobs(samples, styles) for j in row}
    with storage.lock(store):
        if shard_id == 0:
            storage.claim(folder / "data")
            inputs.record_unrecorded(folder)
            write_generated_manifest(folder, finished, store, wanted)
            for source in (source for source in read if source.name in samples):
                write_listed(source, folder / GENERATED_SOURCES, *listed[source.name])
        written = grid.write(samples, styles)
    summaries = {split.name: split.summarize() for split in written}
    if summaries.keys() == wanted.keys():
        job.finish(summaries.values())
    return {"splits": summaries, "warnings": list_split_warnings(summaries)}


def _sample_human(
    run: FinishedRun,
    read: Sequence[Source],
    images: Mapping[str, Mapping[str, SourceImage]],
    settings: Generation,
) -> dict[str, list[Candidate]]:
    """Returns the run's sources' questions, and the new ones' where they have enough."""
    limit, human = settings.calibration_questions, {}
    for name, source in run.sources.items():
        examples = source.read_all_examples()
        own = index_images(name, source.images.values(), examples)
        human[name] = sample_human_questions(examples, own, limit)
    new = {s.name: sample_human_questions(s.examples, images[s.name], limit) for s in read}
    return human | {name: own for name, own in new.items() if len(own) >= MIN_QUESTIONS}


def _list_images(
    source: Source, trained_on: set[str], store: Path
) -> tuple[list[ImageRecord], dict[str, str]]:
    """Returns every image of a source, still without features; and why other files are skipped."""
    files = source.get_image_files()
    own = store / source.name
    storage.claim(own, "*")
    keys, skipped = compute_image_keys(source, files, folder=PreparedSource(own).keys_folder)
    warn_of_skipped(source, skipped)
    found = [ImageRecord(i, files[i], key, NO_ROW, key in trained_on) for i, key in keys.items()]
    if seen := sum(image.trained for image in found):
        _log.info("%s: left out %d images that the run trained on", source.name, seen)
    return found, skipped


def _keep_readable(source: Source, sample: Sequence[SourceImage], store: Path) -> list[SourceImage]:
    files, own = {image.id: image.path for image in sample}, PreparedSource(store / source.name)
    keys, skipped = compute_image_keys(source, files, decode_and_compute_key, own.keys_folder)
    warn_of_skipped(source, skipped)
    if not keys:
        raise InputError(f"{source.name}: none of its images can be read")
    return [image for image in sample if image.id in keys]


def _find_trained_keys(run: FinishedRun) -> set[str]:
    model, sources = run.summary["generator_model"], run.data.sources
    names = model["sources"] if model else run.summary["styles"]
    if absent := [name for name in names if name not in sources]:
        raise InputError(
            f"{run.data.folder} lacks {list_some(absent)}, so images that the run trained on "
            "cannot be left out. Put that folder back, or `prepare` those sources into it again"
        )
    # Nothing was trained on a source that has no features.
    return collect_trained_keys(
        sources[n] for n in names if n in sources and sources[n].has_features
    )
