"""What a run will do, settled and checked before anything is written."""

import dataclasses
from collections.abc import Sequence

from tabulate import tabulate

from crossvqa import paths, storage
from crossvqa.data.splits import split_name
from crossvqa.errors import InputError
from crossvqa.paths import Path
from crossvqa.pipeline.inputs import Source
from crossvqa.pipeline.recipe import Recipe
from crossvqa.training.mesh import check_batch_size
from crossvqa.training.saved_model import SavedModel

RUN_FILES = ("config.gin", "models", "report*", "results", "review", "run.json", "splits")

_FEW_PICTURES = 30


@dataclasses.dataclass(frozen=True)
class RunPlan:
    recipe_name: str
    recipe: Recipe
    gin_config: str
    sources: Sequence[Source]
    out: Path
    data_dir: Path

    def __post_init__(self) -> None:
        home = self.sources[0]
        if not any(e.answers and home.may_have_picture(e) for e in home.training_questions()):
            raise InputError(
                f"{home.name} has no training question with both a picture and an answer. The "
                "first --source is the home, on which the classifier is trained, so name one that "
                "has them first. `crossvqa inspect PATH` shows what was found"
            )
        if not self.picture_sources:
            raise InputError("every picture is trained on, so none is left to ask about")
        recipe, mesh = self.recipe, self.recipe.partitioning.mesh()
        for training in (recipe.generator, recipe.tagger, recipe.classifier):
            check_batch_size(training.batch_size, mesh, training.num_microbatches)
        check_batch_size(recipe.generation.batch_size, mesh)
        if recipe.initial_checkpoint:
            start = SavedModel(paths.as_path(recipe.initial_checkpoint))
            start.check_network(recipe.generator.model, to_train=True)
        if self.out.is_file() or self.data_dir.is_file():
            raise InputError(f"{self.out if self.out.is_file() else self.data_dir}: not a folder")

    @property
    def home(self) -> str:
        return self.sources[0].name

    @property
    def styles(self) -> list[str]:
        return [source.name for source in self.sources if source.training_questions()]

    @property
    def picture_sources(self) -> list[str]:
        return [source.name for source in self.sources if source.held_out_pictures()]

    def warnings(self) -> list[str]:
        found = []
        if len(self.picture_sources) < 2:
            found.append("only one source has held-out pictures: the grid can show no image shift")
        if len(self.styles) < 2:
            found.append("only one source has questions: the grid can show no language shift")
        for source in self.sources:
            if 0 < (count := len(source.held_out_pictures())) < _FEW_PICTURES:
                found.append(f"{source.name} has only {count} held-out pictures: wide intervals")
            if source.name not in self.styles and any(e.question for e in source.examples):
                found.append(f"{source.name} has no training questions, so it is not a style")
        return found

    def __str__(self) -> str:
        recipe, pictures, styles = self.recipe, self.picture_sources, self.styles
        headers = [
            "source",
            "train questions",
            "with a picture",
            "other questions",
            "grid pictures",
        ]
        featurizer = storage.describe(recipe.preparation.featurizer)
        features = type(recipe.preparation.featurizer).__name__
        is_imported = any(source.feature_files for source in self.sources)
        return "\n".join(
            [
                f"Recipe: {self.recipe_name}. Steps: generator {recipe.generator.steps:,}, "
                f"tagger {recipe.tagger.steps:,}, classifier {recipe.classifier.steps:,}.",
                "Features: bottom-up TSV files."
                if is_imported
                else f"Features: {features} at {featurizer.get('image_size')} pixels.",
                "",
                tabulate(map(self._counts, self.sources), headers, intfmt=","),
                "",
                f"Grid: {len(pictures)} x {len(styles)}, with {self.home} as home.",
                *("  " + "  ".join(split_name(p, s) for s in styles) for p in pictures),
                *(f"Warning: {warning}." for warning in self.warnings()),
            ]
        )

    def _counts(self, source: Source) -> list[str | int]:
        train = source.training_questions()
        return [
            source.name,
            len(train),
            sum(map(source.may_have_picture, train)),
            sum(bool(e.question) for e in source.examples) - len(train),
            min(len(source.held_out_pictures()), self.recipe.generation.max_pictures),
        ]
