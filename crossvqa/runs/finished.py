"""A finished run, as the commands that come after it read it. Nothing here loads JAX."""

import dataclasses
import functools
import itertools
import logging
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from crossvqa.data.example import Example
from crossvqa.data.polar_twins import make_twin_examples
from crossvqa.data.prepared import DataDir, PreparedSource
from crossvqa.data.splits import VALIDATED_VERSION, VERSION, GeneratedPair, Split
from crossvqa.diagnosis.left_out import sorted_out
from crossvqa.diagnosis.question_set import QuestionSet
from crossvqa.diagnosis.scores import Truth
from crossvqa.errors import InputError
from crossvqa.generation.filters.unfiltered import without_filter_model
from crossvqa.review import results, sampling
from crossvqa.review.store import Store
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path, PathLike
from crossvqa.text.english.polar_twins import TwinFallback
from crossvqa.text.questions import split_words

_log = logging.getLogger(__name__)


class FinishedRun:
    def __init__(self, folder: PathLike) -> None:
        self.folder = paths.as_path(folder)
        self.summary = self._summary()
        self.data = DataDir(self.folder / Path(self.summary["data_dir"]))
        self.store = Store(self.folder)
        self.results_folder = self.folder / "results"

    def _summary(self) -> dict[str, Any]:
        if not (summary := storage.read_manifest(self.folder / "run.json")):
            is_begun = (self.folder / "config.gin").exists() and (self.folder / "data").exists()
            way_on = "; repeat the command that was writing it" if is_begun else ""
            raise InputError(f"{self.folder}: not a finished run{way_on}")
        return summary

    @functools.cached_property
    def grid(self) -> list[Split]:
        found = [Split(self.folder / "splits" / name / VERSION) for name in self.summary["splits"]]
        if absent := [split.folder for split in found if not split.manifest]:
            raise InputError(f"{absent[0]}: the split is missing; repeat `crossvqa run`")
        return found

    @property
    def validated(self) -> dict[str, Split]:
        """By name, the splits that a review has given a validated version."""
        found = {s.name: Split(s.folder.with_name(VALIDATED_VERSION)) for s in self.grid}
        return {name: split for name, split in found.items() if split.manifest}

    @functools.cached_property
    def sources(self) -> dict[str, PreparedSource]:
        """Those that the data folder still has."""
        with_images = (split.manifest["image_source"] for split in self.grid)
        names = dict.fromkeys(
            [*self.summary.get("sources", ()), *self.summary["styles"], *with_images]
        )
        if not names.keys() <= self.data.sources.keys():
            _log.warning(
                "%s lacks the run's sources; their questions are left out", self.data.folder
            )
        return {name: self.data.sources[name] for name in names if name in self.data.sources}

    @functools.cached_property
    def question_set(self) -> QuestionSet:
        own = {name: _held_out(source) for name, source in self.sources.items()}
        twins = [self.twins(split)[0] for split in self.grid]
        real = {name: usable for name, (usable, _) in own.items()}
        found = QuestionSet.of(self.grid, real, twins, without_filter_model)
        found = found.with_images({name: s.images.values() for name, s in self.sources.items()})
        left_out = {name: counts for name, (_, counts) in own.items() if counts}
        # A source's own questions keep the rules that their rows name.
        return dataclasses.replace(found.with_rules(self.rules), real=found.real, left_out=left_out)

    @property
    def rules(self) -> Mapping[str, str]:
        """By style, the scoring rule that its source names."""
        return {name: rule for name, s in self.sources.items() if (rule := s.manifest.get("rule"))}

    @functools.cached_property
    def pairs(self) -> dict[str, list[GeneratedPair]]:
        """By split, all that can be reviewed: what it holds, and what reached its filter model."""
        return {
            s.name: list({p.id: p for p in itertools.chain(s.pairs(), s.unfiltered())}.values())
            for s in self.grid
        }

    @functools.cached_property
    def truth(self) -> Truth:
        return sampling.truth(
            self.question_set, self.store.verdicts(), self.store.settings()["sample"]
        )

    def twins(
        self, split: Split, write: TwinFallback | None = None
    ) -> tuple[dict[str, list[Example]], Counter[str]]:
        """As `twin_examples` gives them."""
        source = self.sources.get(split.manifest["image_source"])

        def labels(example: Example) -> Collection[str]:
            is_known = source and source.has_features and example.image_id in source.images
            return source.labels[source.row(example.image_id)] if source and is_known else ()

        examples = [split.with_own_image(pair).as_example() for pair in split.pairs()]
        return make_twin_examples(examples, labels, write)

    def training_questions(self, style: str) -> list[Example]:
        return self.data.training_questions(style) if style in self.sources else []

    def review_tables(self) -> dict[str, Any]:
        """People's verdicts, with any from models apart under `model_labelled`."""
        verdicts = self.store.verdicts()
        styles = self.summary["styles"] if verdicts else ()
        trained = {
            tuple(split_words(e.question)) for s in styles for e in self.training_questions(s)
        }
        people, models = ([v for v in verdicts if v.is_models == flag] for flag in (False, True))
        return results.tables(self.pairs, people, trained) | {
            "reviewers": len({verdict.reviewer for verdict in people}),
            "model_labelled": results.tables(self.pairs, models, trained) if models else None,
        }

    def results(self) -> dict[str, dict[str, Any]]:
        """Every stored result, by name."""
        files = paths.list_matching(self.results_folder, "[!.]*.json")
        return {file.stem: storage.read_manifest(file) for file in files}


def _held_out(source: PreparedSource) -> tuple[list[Example], dict[str, int]]:
    trained_on = {image.key for image in source.images.values() if image.trained}

    def fault(example: Example) -> str | None:
        if image := source.images.get(example.image_id):
            return "trained_image" if image.key in trained_on else None
        return source.absent.get(example.image_id, "unprepared_image")

    examples = [*source.examples("val"), *source.examples("test")]
    usable, counts = sorted_out(examples, fault)
    trained = source.manifest["counts"]["questions"] - len(usable) - sum(counts.values())
    return usable, ({"train_part": trained} if trained else {}) | counts
