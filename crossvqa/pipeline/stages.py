"""The stages of a run. Each is skipped if its inputs have not changed."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa import hosts, paths, storage, tasks
from crossvqa.data.prepared import Picture
from crossvqa.data.splits import Split
from crossvqa.evaluation.picture_use import picture_use
from crossvqa.generation.grid import GridWriter, held_out_pictures, trained_keys
from crossvqa.generation.variety import top_share
from crossvqa.pipeline import results
from crossvqa.pipeline.finished import FinishedRun
from crossvqa.pipeline.model_folders import read_task, train_in
from crossvqa.pipeline.own_models import predict
from crossvqa.pipeline.preparation import prepare_sources
from crossvqa.pipeline.reporting import write_report
from crossvqa.pipeline.run_plan import RUN_FILES, RunPlan
from crossvqa.pipeline.trained import TrainedModels, load_judge
from crossvqa.tasks.registry import task_name
from crossvqa.training.loop import TrainingData
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.steps import Training

# A style with fewer training pictures than this, and than the best, is treated as text alone.
_MIN_STYLE_PICTURES = 100
# No source can have this name.
_MIXTURE = "_run"

_log = logging.getLogger(__name__)


def execute(plan: RunPlan) -> dict[str, Any]:
    """Prepares, trains, generates and measures, and returns what `run` does."""
    if spec := plan.recipe.generation.filter_model:
        load_judge(spec)
    with storage.locked(plan.out, *RUN_FILES):
        storage.write_text(plan.out / "config.gin", plan.gin_config)
        return _Run(plan).execute()


class _Run:
    def __init__(self, plan: RunPlan) -> None:
        self.plan, self.recipe = plan, plan.recipe
        self.mesh = plan.recipe.partitioning.mesh()
        self.data = prepare_sources(
            plan.sources,
            plan.data_dir,
            self.recipe.preparation,
            self.recipe.generation.max_pictures,
        )
        self.sources = [self.data.source(source.name) for source in plan.sources]

    def execute(self) -> dict[str, Any]:
        plan, recipe = self.plan, self.recipe
        tasks.register_mixture(_MIXTURE, plan.styles)
        generator_data = read_task(self.data, task_name("vqag", _MIXTURE), recipe.generator)
        tagger_data = read_task(self.data, task_name("tagger", _MIXTURE), recipe.tagger)
        classifier_data = read_task(self.data, task_name("vqa", plan.home), recipe.classifier)
        blind: Any = recipe.classifier.model
        twin = dataclasses.replace(
            recipe.classifier, model=dataclasses.replace(blind, question_only=True, num_regions=1)
        )
        start = recipe.initial_checkpoint
        initial = SavedModel(paths.as_path(start)) if start else None
        generator = self._train("generator", recipe.generator, generator_data, initial)
        tagger = self._train("tagger", recipe.tagger, tagger_data)
        classifiers = {
            "classifier": self._train("classifier", recipe.classifier, classifier_data),
            "question_only": self._train("question_only", twin, classifier_data),
        }
        pictured_styles = _pictured_styles(tagger_data)
        top_shares = {
            style: top_share(
                e.question for e in self.data.source(style).examples("train") if e.question
            )
            for style in plan.styles
        }
        grid = self._generate(TrainedModels(generator, tagger, pictured_styles, recipe), top_shares)
        inside = plan.data_dir.is_relative_to(plan.out)
        summary = {
            "recipe": plan.recipe_name,
            "home": plan.home,
            "data_dir": str(plan.data_dir.relative_to(plan.out) if inside else plan.data_dir),
            "styles": plan.styles,
            "pictured_styles": pictured_styles,
            "top_question_shares": top_shares,
            "splits": {split.name: split.summary() for split in grid},
            "generator_model": {
                "network": type(generator.config).__name__,
                "step": generator.step,
                "sources": generator.manifest["sources"],
            },
            "generator": self._picture_use(generator, generator_data),
        }
        storage.write_manifest(plan.out / "run.json", **summary)
        diagnoses = self._diagnose(classifiers)
        return summary | {"results": diagnoses, "report": hosts.on_lead(write_report)(plan.out)}

    def _train(
        self, name: str, training: Training, data: TrainingData, initial: SavedModel | None = None
    ) -> SavedModel:
        _log.info("Training the %s", name.replace("question_only", "question-only twin"))
        folder, partitioning = self.plan.out / "models" / name, self.recipe.partitioning
        return train_in(folder, training, data, partitioning, initial, self.plan.gin_config)

    def _generate(self, models: TrainedModels, top_shares: Mapping[str, float]) -> list[Split]:
        def generate(name: str, pictures: Sequence[Picture], style: str) -> list[dict[str, Any]]:
            source = self.data.source(name)
            subjects = models.subjects(name, pictures, source.store, source.manifest["featurizer"])
            return models.generate(subjects, style)

        # The generator's sources include any that it was pre-trained on.
        names = {*models.generator.manifest["sources"], *(s.name for s in self.sources)}
        samples = held_out_pictures(
            {source.name: source.pictures.values() for source in self.sources},
            trained_keys(map(self.data.source, names)),
            self.recipe.generation.max_pictures,
        )
        folder = self.plan.out / "splits"
        writer = GridWriter(folder, self.recipe.generation, models.fingerprint, generate)
        return writer.write(samples, models.habits(top_shares))

    def _picture_use(self, generator: SavedModel, data: TrainingData) -> dict[str, Any]:
        training = self.recipe.generator
        runner = generator.runner(data.bank, self.mesh, training.batch_size)
        return {
            task.columns["image_source"][0].decode(): use
            for task in filter(len, data.val)
            if (use := picture_use(runner, task.columns, training.eval_examples))
        }

    def _diagnose(self, classifiers: Mapping[str, SavedModel]) -> dict[str, Any]:
        _log.info("Measuring the classifiers")
        run = FinishedRun(self.plan.out)
        sittings = {
            name: results.Sitting(
                name, name, self.plan.home, predict(model, run.exam, self.data, self.recipe)
            )
            for name, model in classifiers.items()
        }
        found = {name: results.diagnosed(run, one, sittings) for name, one in sittings.items()}
        for name, result in found.items():
            results.save(run, sittings[name], result)
        return found


def _pictured_styles(tagger_data: TrainingData) -> list[str]:
    pictures = Counter(s.decode() for t in tagger_data.train for s in t.columns["image_source"])
    enough = min(_MIN_STYLE_PICTURES, max(pictures.values()))
    return [style for style, count in pictures.items() if count >= enough]
