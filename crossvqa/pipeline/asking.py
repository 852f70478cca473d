"""`Asker`: questions about one picture, from Python."""

import dataclasses
import tempfile
from collections.abc import Sequence
from typing import Any

from PIL import Image

from crossvqa import paths
from crossvqa.data.example import Example
from crossvqa.data.prepared import PreparedSource
from crossvqa.errors import InputError, some
from crossvqa.paths import PathLike
from crossvqa.pipeline.featurizing import featurize
from crossvqa.pipeline.inputs import Source
from crossvqa.pipeline.trained import TrainedModels
from crossvqa.text import questions
from crossvqa.text.answers import ranked
from crossvqa.text.controls import Controls

_SHOWN = ("question", "answers", "style", "prefix", "category", "control_answers", "score")


class Asker:
    """A finished run's generator.

    Args:
        run: The run's folder.
        gin_bindings: Change its settings, as in `Generation.seed = 1`.

    Attributes:
        styles: The styles that it learned.
    """

    def __init__(self, run: PathLike, *, gin_bindings: Sequence[str] = ()) -> None:
        # A control set by hand can hold words that no training text had.
        bindings = ["GeneratorConfig.whole_vocabulary = True", *gin_bindings]
        self._models, summary = TrainedModels.of_run(paths.as_path(run), (), bindings, ())
        self.styles: list[str] = summary["styles"]

    def ask(
        self,
        picture: PathLike | Image.Image,
        *,
        style: str | None = None,
        prefix: str | None = None,
        category: str | None = None,
        answer: str | Sequence[str] | None = None,
        count: int = 3,
    ) -> list[dict[str, Any]]:
        """Returns up to `count` pairs that pass the run's filters. Controls not given are drawn.

        Args:
            picture: A file, or a Pillow image.
            style: By default the first of `styles`.
            prefix: The question's first two words.
            category: The answer's.
            answer: One, or several with the best first. It is not checked against the picture.

        Returns:
            For each pair: `question`, `answers`, `style`, the controls, and the beam `score`.
        """
        models, style = self._models, style or self.styles[0]
        known = {"style": self.styles, "category": models.generator.vocabulary.categories}
        for name, value in (("style", style), ("category", category)):
            if value and value not in known[name]:
                raise InputError(f"unknown {name} {value!r}; there are {some(known[name], 20)}")
        answers = ranked([answer] if isinstance(answer, str) else answer or ())
        given = Controls(questions.prefix(prefix or ""), category or "", tuple(answers))
        with tempfile.TemporaryDirectory() as folder:
            if isinstance(picture, Image.Image):
                picture.save(file := f"{folder}/picture.tiff")
            else:
                file = str(paths.as_path(picture))
            source = Source("picture", [Example("picture", "picture", file, part="test")])
            target = PreparedSource(paths.as_path(folder))
            found = featurize(source, target, models.recipe.preparation, None)
            if not found.pictures:
                raise InputError(f"{file}: {found.skipped[file]}")
            subjects = models.subjects(source.name, found.pictures, found.store, found.featurizer)
            writer = models.writer(subjects.bank)
            skipped = {"unsupported"} if answers else set()
            filters = tuple(set(writer.settings.filters) - skipped)
            chosen = dataclasses.replace(
                writer.settings, questions_per_picture=count, filters=filters
            )
            writer = dataclasses.replace(writer, settings=chosen)
            slots = writer.plan(subjects, style, given if prefix or category or answers else None)
            records = writer.fill(subjects, style, slots)
        return [{key: r[key] for key in _SHOWN} for r in records if "reason" not in r][:count]
