"""The stages of a run. Each is skipped if its inputs have not changed."""

import dataclasses
import functools
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crossvqa import storage, tasks
from crossvqa.data.features import FeatureBank
from crossvqa.data.splits import Split
from crossvqa.evaluation import accuracy
from crossvqa.evaluation.answerers import ClassifierAnswerer
from crossvqa.evaluation.picture_use import picture_use
from crossvqa.generation.grid import write_grid
from crossvqa.generation.pairs import PairGenerator
from crossvqa.pipeline.plan import RUN_FILES, Plan
from crossvqa.pipeline.preparation import prepare_sources
from crossvqa.tasks.registry import DEFAULT_LENGTHS, task_name
from crossvqa.training import saved_model
from crossvqa.training.loop import TrainingData, describe_job, train_model
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.steps import Training
from crossvqa.training.task_data import TaskReader

# A style with fewer training pictures than this, and than the best, is treated as text alone.
_MIN_STYLE_PICTURES = 100
# No source can have this name.
_MIXTURE = "_run"

_log = logging.getLogger(__name__)


def execute(plan: Plan) -> dict[str, Any]:
    """Prepares, trains, generates and measures, and returns the summary in `run.json`."""
    with storage.locked(plan.out, *RUN_FILES):
        storage.write_text(plan.out / "config.gin", plan.gin_config)
        return _Run(plan).execute()


class _Run:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.recipe = plan, plan.recipe
        self.mesh = plan.recipe.partitioning.mesh()
        self.data = prepare_sources(
            plan.sources,
            plan.data_dir,
            self.recipe.preparation,
            self.recipe.generation.max_pictures,
        )
        self.sources = [self.data.source(source.name) for source in plan.sources]
        self.bank = FeatureBank(self.sources)

    def execute(self) -> dict[str, Any]:
        plan, recipe = self.plan, self.recipe
        tasks.register_mixture(_MIXTURE, plan.styles)
        generator_data = self._read(task_name("vqag", _MIXTURE), recipe.generator)
        tagger_data = self._read(task_name("tagger", _MIXTURE), recipe.tagger)
        classifier_data = self._read(task_name("vqa", plan.home), recipe.classifier)
        blind: Any = recipe.classifier.model
        twin = dataclasses.replace(
            recipe.classifier, model=dataclasses.replace(blind, question_only=True, num_regions=1)
        )
        generator = self._train("generator", recipe.generator, generator_data)
        tagger = self._train("tagger", recipe.tagger, tagger_data)
        classifiers = {
            "classifier": self._train("classifier", recipe.classifier, classifier_data),
            "question_only": self._train("question_only", twin, classifier_data),
        }
        grid = self._generate(generator, tagger, tagger_data)
        inside = plan.data_dir.is_relative_to(plan.out)
        summary = {
            "recipe": plan.recipe_name,
            "home": plan.home,
            "data_dir": str(plan.data_dir.relative_to(plan.out) if inside else plan.data_dir),
            "splits": {
                split.name: {
                    key: split.manifest[key]
                    for key in ("image_source", "style", "statistics", "rejected")
                }
                for split in grid
            },
            "generator": self._picture_use(generator, generator_data),
            "results": {name: self._measure(name, m, grid) for name, m in classifiers.items()},
        }
        storage.write_manifest(plan.out / "run.json", **summary)
        return summary

    def _read(self, name: str, training: Training) -> TrainingData:
        reader = TaskReader.open(self.data, name, training.feature_lengths)
        reader.require(training.model.features)
        bank, (train, val) = reader.read("train", "val")
        return TrainingData(train, val, bank, self.data.vocabulary)

    def _train(self, name: str, training: Training, data: TrainingData) -> SavedModel:
        _log.info("Training the %s", name.replace("question_only", "question-only twin"))
        folder = self.plan.out / "models" / name
        _make_room(folder, describe_job(training, data))
        return train_model(training, data, folder, self.mesh, gin_config=self.plan.gin_config)

    def _generate(
        self, generator: SavedModel, tagger: SavedModel, tagger_data: TrainingData
    ) -> list[Split]:
        settings, config = self.recipe.generation, self.recipe.generator.model
        pictures = Counter(s.decode() for t in tagger_data.train for s in t.columns["image_source"])
        enough = min(_MIN_STYLE_PICTURES, max(pictures.values()))

        @functools.cache
        def load() -> PairGenerator:
            return PairGenerator(
                generator.runner(self.bank, self.mesh, settings.batch_size, config),
                tagger.runner(self.bank, self.mesh, settings.batch_size),
                generator.vocabulary,
                _lengths(self.recipe.generator),
                [style for style, count in pictures.items() if count >= enough],
                settings,
            )

        # `vars` takes in the decoding settings, which are no part of a model's identity.
        models = storage.fingerprint(generator.identity, tagger.identity, vars(config))
        folder = self.plan.out / "splits"
        return write_grid(folder, self.sources, self.plan.styles, settings, models, load)

    def _picture_use(self, generator: SavedModel, data: TrainingData) -> dict[str, Any]:
        training = self.recipe.generator
        runner = generator.runner(data.bank, self.mesh, training.batch_size)
        return {
            task.columns["image_source"][0].decode(): use
            for task in filter(len, data.val)
            if (use := picture_use(runner, task.columns, training.eval_examples))
        }

    def _measure(self, name: str, model: SavedModel, grid: Sequence[Split]) -> dict[str, Any]:
        _log.info("Measuring %s", name)
        training, home = self.recipe.classifier, self.sources[0]
        runner = model.runner(self.bank, self.mesh, training.batch_size)
        answerer = ClassifierAnswerer(model, runner, self.data, _lengths(training)["inputs"])
        val = [e for e in home.examples("val") if e.answers and e.image_id in home.pictures]
        result: dict[str, Any] = {
            "rule": accuracy.RULE,
            "home": home.name,
            "reviewed": False,
            "val": accuracy.measure(answerer, home.name, val),
            "splits": {
                split.name: accuracy.measure(
                    answerer,
                    split.manifest["image_source"],
                    [pair.as_example() for pair in split.pairs()],
                )
                for split in grid
            },
        }
        storage.write_manifest(self.plan.out / "results" / f"{name}.json", **result)
        for measured in (result["val"], *result["splits"].values()):
            del measured["predictions"]
        return result


def _lengths(training: Training) -> dict[str, int]:
    return DEFAULT_LENGTHS | dict(training.feature_lengths or {})


def _make_room(folder: Path, job: dict[str, Any]) -> None:
    """Shelves another configuration's model, and brings this one's back if it was shelved."""
    shelf = folder.parent / "_replaced"
    present = storage.read_manifest(folder / saved_model.MANIFEST)
    if present and present != job:
        shelved = shelf / f"{folder.name}-{storage.fingerprint(present)}"
        _log.info("Moving %s to %s: %s", folder, shelved, saved_model.differences(present, job))
        shelf.mkdir(exist_ok=True)
        folder.rename(shelved)
    earlier = shelf / f"{folder.name}-{storage.fingerprint(job)}"
    if earlier.exists() and not folder.exists():
        earlier.rename(folder)
