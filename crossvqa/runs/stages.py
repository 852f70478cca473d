"""The stages of a run. Each runs only if a later one needs it, and its inputs have changed."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa import tasks
from crossvqa.data.prepared import DataDir
from crossvqa.data.splits import Split
from crossvqa.diagnosis.image_use import measure_image_use
from crossvqa.diagnosis.result import QUESTION_ONLY
from crossvqa.generation.checking.chosen import ChatModels
from crossvqa.generation.sampling import example_keys, held_out_images, trained_keys
from crossvqa.generation.style import Style
from crossvqa.generation.writers.networks import Networks
from crossvqa.preparation.data_folder import WITHOUT_FEATURES, list_sources, prepare_sources
from crossvqa.runs import answering, inputs, results
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.model_folders import read_task, train_in
from crossvqa.runs.plan import RUN_FILES, RunPlan
from crossvqa.runs.trained import networks_in, styles_in
from crossvqa.runs.writing import Writing
from crossvqa.runtime import hosts, paths, storage
from crossvqa.tasks.registry import name_task
from crossvqa.training.batches import TrainingData
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.steps import Training

# A style with fewer training images than this, and than the best, is treated as text alone.
_MIN_STYLE_IMAGES = 100
# No source can have this name.
_MIXTURE = "_run"

_log = logging.getLogger(__name__)


def execute(plan: RunPlan, models: ChatModels) -> dict[str, Any]:
    """Prepares, trains, writes the grid and measures. Returns `run.json`, and `results`."""
    with storage.lock(plan.out, *RUN_FILES):
        inputs.record_unrecorded(plan.out)
        # From here on the run may be part old and part new, and must not pass for finished.
        storage.remove(plan.out / "run.json")
        storage.write_text(plan.out / "config.gin", plan.gin_config)
        data = _prepare(plan)
        examples = _read_tasks(plan, data)
        networks = _train_writer(plan, examples) if "generator" in examples else None
        classifiers = _train_classifiers(plan, examples) if "classifier" in examples else {}
        styles = styles_in(data, plan.styles, networks.vocabulary if networks else None)
        names = [source.name for source in plan.sources]
        writing = Writing(plan.recipe, data, names, networks, models)
        grid = _write_grid(plan, writing, styles)
        summary = _summary(plan, data, styles, grid) | _of_generator(plan, networks, examples)
        storage.write_manifest(plan.out / "run.json", **summary)
        return summary | {"results": _diagnose(plan, classifiers) if classifiers else {}}


def _prepare(plan: RunPlan) -> DataDir:
    limit = plan.recipe.generation.max_images
    if plan.needs_features:
        return prepare_sources(plan.sources, plan.data_dir, plan.recipe.preparation, limit)
    # A run that trains would divide the same sources otherwise, so they cannot share a folder.
    is_shared = not plan.data_dir.is_relative_to(plan.out)
    folder = plan.data_dir / WITHOUT_FEATURES if is_shared else plan.data_dir
    return list_sources(plan.sources, folder, limit)


def _read_tasks(plan: RunPlan, data: DataDir) -> dict[str, TrainingData]:
    """All are read before any is trained on, so that a fault shows early."""
    tasks.register_mixture(_MIXTURE, plan.styles)
    names = {
        "generator": name_task("vqag", _MIXTURE),
        "tagger": name_task("tagger", _MIXTURE),
        "classifier": name_task("vqa", plan.home),
    }
    return {name: read_task(data, names[name], one) for name, one in plan.recipe.trainings.items()}


def _train(
    plan: RunPlan,
    name: str,
    training: Training,
    examples: TrainingData,
    initial: SavedModel | None = None,
) -> SavedModel:
    _log.info("Training the %s", name.replace(QUESTION_ONLY, "question-only model"))
    folder, partitioning = plan.out / "models" / name, plan.recipe.partitioning
    return train_in(folder, training, examples, partitioning, initial, plan.gin_config)


def _train_writer(plan: RunPlan, examples: Mapping[str, TrainingData]) -> Networks:
    recipe, start = plan.recipe, plan.recipe.initial_checkpoint
    initial = SavedModel(paths.as_path(start)) if start else None
    _train(plan, "generator", recipe.generator, examples["generator"], initial)
    _train(plan, "tagger", recipe.tagger, examples["tagger"])
    images = Counter(
        s.decode() for t in examples["tagger"].train for s in t.columns["image_source"]
    )
    enough = min(_MIN_STYLE_IMAGES, max(images.values()))
    return networks_in(plan.out, recipe, [style for style in images if images[style] >= enough])


def _train_classifiers(
    plan: RunPlan, examples: Mapping[str, TrainingData]
) -> dict[str, SavedModel]:
    seeing = plan.recipe.classifier
    network: Any = seeing.model
    blind = dataclasses.replace(seeing, question_only=True)
    if hasattr(network, "question_only"):  # It can leave its image side out.
        smaller = dataclasses.replace(network, question_only=True, num_regions=1)
        blind = dataclasses.replace(seeing, model=smaller)
    trainings = {"classifier": seeing, QUESTION_ONLY: blind}
    return {
        name: _train(plan, name, one, examples["classifier"]) for name, one in trainings.items()
    }


def _write_grid(plan: RunPlan, writing: Writing, styles: Sequence[Style]) -> list[Split]:
    # The generator's sources include any that it was pre-trained on.
    pretrained_on = writing.networks.generator.manifest["sources"] if writing.networks else ()
    trained = trained_keys(map(writing.data.source, {*writing.sources, *pretrained_on}))
    samples = held_out_images(
        {name: own.values() for name, own in writing.images.items()},
        trained | example_keys(map(writing.data.source, plan.styles)),
        plan.recipe.generation.max_images,
    )
    return writing.write(plan.out / "splits", samples, styles)


def _summary(
    plan: RunPlan, data: DataDir, styles: Sequence[Style], grid: Sequence[Split]
) -> dict[str, Any]:
    inside = data.folder.is_relative_to(plan.out)
    return {
        "recipe": plan.recipe_name,
        "home": plan.home,
        "data_dir": str(data.folder.relative_to(plan.out) if inside else data.folder),
        "styles": plan.styles,
        "top_question_shares": {style.name: style.statistics.top_share for style in styles},
        "splits": {split.name: split.summary() for split in grid},
        "writer": plan.recipe.generation.describe()["writer"],
        "python_objects": list(plan.python_objects),
    }


def _of_generator(
    plan: RunPlan, networks: Networks | None, examples: Mapping[str, TrainingData]
) -> dict[str, Any]:
    about: dict[str, Any] = {"styles_with_images": [], "generator_model": None, "generator": {}}
    if networks:
        saved, training, data = networks.generator, plan.recipe.generator, examples["generator"]
        runner = saved.runner(data.bank, plan.recipe.partitioning.mesh(), training.batch_size)
        about["styles_with_images"] = networks.styles_with_images
        about["generator_model"] = {
            "network": type(saved.config).__name__,
            "step": saved.step,
            "sources": saved.manifest["sources"],
        }
        about["generator"] = {
            task.columns["image_source"][0].decode(): use
            for task in filter(len, data.val)
            if (use := measure_image_use(runner, task.columns, training.eval_examples))
        }
    return about


def _diagnose(plan: RunPlan, models: Mapping[str, SavedModel]) -> dict[str, Any]:
    _log.info("Measuring the classifiers")
    run, answers = FinishedRun(plan.out), {}
    asked, sampler = run.question_set.select(plan.home), results.open_sampler(run)
    for name, model in models.items():
        own = answering.OwnModel(model, plan.recipe)
        said, digests = answering.ask_own(run, own, asked), inputs.digest_real(asked)
        stored = results.StoredAnswers(name, name, plan.home, said, questions_digests=digests)
        answers[name] = answering.ask_own_again(run, own, stored, asked, sampler)
    diagnosed = hosts.on_lead(results.compute_diagnosis)
    found = {n: diagnosed(asked, run.truth, own, answers, sampler) for n, own in answers.items()}
    for name, result in found.items():
        results.save(run, answers[name], result)
    return found
