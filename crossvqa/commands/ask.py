"""`Asker`: questions about one image, from Python."""

import dataclasses
import tempfile
from collections.abc import Sequence
from typing import cast

from PIL import Image

from crossvqa.chat import accelerators
from crossvqa.commands import result_types
from crossvqa.config.overrides import Overrides
from crossvqa.data.example import Example
from crossvqa.errors import InputError, list_some
from crossvqa.generation.assembly import Assembly, ChatModels
from crossvqa.generation.candidates import Filter
from crossvqa.generation.features import NewFeatures
from crossvqa.generation.images import SourceImage
from crossvqa.generation.style import build_styles
from crossvqa.generation.writers.trained import TrainedPolicy, TrainedWriter
from crossvqa.preparation.featurizing import compute_image_keys, decode_and_compute_key
from crossvqa.preparation.named_sources import Source
from crossvqa.runs import trained
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import paths, servers
from crossvqa.runtime.paths import PathLike
from crossvqa.text import questions
from crossvqa.text.answers import rank_answers
from crossvqa.text.questions import Controls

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
        finished = FinishedRun(run)
        self._recipe = trained.read_recipe(finished, gin_bindings=bindings)
        self._settings = dataclasses.replace(self._recipe.generation, writer=None, checker=None)
        accelerators.leave_to_server(self._settings.models.values(), "the trained generator")
        self._networks = trained.open_run_networks(finished, self._recipe)
        trained.warn_of_lost_objects(finished, Overrides())
        self._models = ChatModels.load(self._settings)
        self.styles: list[str] = finished.summary["styles"]

    @servers.stop_afterwards()
    def ask(
        self,
        image: PathLike | Image.Image,
        *,
        style: str | None = None,
        prefix: str | None = None,
        category: str | None = None,
        answer: str | Sequence[str] | None = None,
        count: int = 3,
    ) -> list[result_types.Pair]:
        """Returns up to `count` pairs that pass the run's filters. Controls not given are drawn.

        Args:
            image: A file, or a Pillow image.
            style: By default the first of `styles`.
            prefix: The question's first two words.
            category: The answer's.
            answer: One, or several with the best first. It is not checked against the image.

        Returns:
            For each pair: `question`, `answers`, `style`, the controls, and the beam `score`.
        """
        vocabulary, style = self._networks.vocabulary, style or self.styles[0]
        known = {"style": self.styles, "category": vocabulary.categories}
        for name, value in (("style", style), ("category", category)):
            if value and value not in known[name]:
                raise InputError(
                    f"unknown {name} {value!r}; there are {list_some(known[name], 20)}"
                )
        answers = rank_answers([answer] if isinstance(answer, str) else answer or ())
        given = Controls(questions.find_prefix(prefix or ""), category or "", tuple(answers))
        usual, preparation = self._settings, self._recipe.preparation
        rules = TrainedPolicy(usual).rule_names
        if answers:
            rules = [name for name in rules if name != "unsupported"]
        filters: list[str | Filter] = [*rules, *usual.own_filters]
        settings = dataclasses.replace(usual, questions_per_image=count, filters=filters)
        [asked_in] = build_styles({style: []}, vocabulary.answer_counts)
        with tempfile.TemporaryDirectory() as name:
            source, shown = _read_image(image, name)
            folder = paths.as_path(name) / "data"
            features = NewFeatures([source], folder, preparation, vocabulary, settings)
            is_steered = prefix or category or answers
            writer = TrainedWriter(
                self._networks, features, settings, given if is_steered else None
            )
            chosen = Assembly(settings, self._models, features=features).build_filters()
            records = writer.write_records([shown], asked_in, chosen)
        kept = [{key: r[key] for key in _SHOWN} for r in records if "reason" not in r]
        return cast(list[result_types.Pair], kept[:count])


def _read_image(image: PathLike | Image.Image, folder: str) -> tuple[Source, SourceImage]:
    if isinstance(image, Image.Image):
        file = f"{folder}/image.tiff"
        image.save(file)
    else:
        file = str(paths.as_path(image))
    source = Source("image", [Example("image", "image", file, part="test")])
    keys, skipped = compute_image_keys(source, source.get_image_files(), decode_and_compute_key)
    if skipped:
        raise InputError(f"{file}: {skipped[file]}")
    return source, SourceImage(source.name, keys["image"], file, keys["image"])
