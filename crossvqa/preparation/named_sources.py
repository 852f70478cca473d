"""The sources as the user named them, read and checked before any slow work."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa.data import bottom_up, in_memory
from crossvqa.data.example import Example
from crossvqa.data.prepared import choose_style_questions
from crossvqa.data.sources import Reader, check_name, hold_out, read_source
from crossvqa.errors import InputError, list_some, spell_argument
from crossvqa.preparation import locating
from crossvqa.runtime.paths import Path, PathLike

# A source's one path or table, or several.
Given = PathLike | in_memory.TableLike | Sequence[PathLike | in_memory.TableLike]
NamedPaths = Mapping[str, Given]

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Source:
    """A source's examples, and the TSV files that stand in for its images, if any.

    Attributes:
        for_training: If not, it can show its style without a `train` part.
        origins: The hub's datasets that it was read from, each as `hf:NAME@COMMIT`.
    """

    name: str
    examples: Sequence[Example]
    feature_files: Sequence[Path] = ()
    for_training: bool = True
    origins: Sequence[str] = ()

    def may_have_image(self, example: Example) -> bool:
        return bool(example.image_id if self.feature_files else example.image_path)

    def get_image_files(self) -> dict[str, str | None]:
        """Returns each image's file by its id. One that is only a row of a TSV has none."""
        return {e.image_id: e.image_path for e in self.examples if self.may_have_image(e)}

    def find_trained_images(self) -> set[str]:
        """Returns the ids of the images that have training text."""
        return {e.image_id for e in self.examples if e.part == "train" and e.has_text}

    def find_tested_questions(self) -> list[Example]:
        """Returns the answered questions outside the `train` part."""
        return [e for e in self.examples if e.part != "train" and e.question and e.answers]

    def find_held_out_images(self) -> set[str]:
        """Returns the ids of the images that a grid can ask about."""
        shown = {example.image_id for example in self.find_style_questions()}
        return self.get_image_files().keys() - self.find_trained_images() - shown

    def find_style_questions(self) -> list[Example]:
        """Returns the questions from which its style is learned."""
        usable = (e for e in self.examples if e.part == "train" or not self.for_training)
        return choose_style_questions(usable, self.may_have_image)


def read_sources(
    sources: NamedPaths,
    features: NamedPaths | None,
    columns: Mapping[str, str] | None,
    readers: Sequence[Reader],
    outputs: Sequence[Path],
    encoding: str | None = None,
    for_training: bool = True,
) -> list[Source]:
    """Reads every source, as `locate_source` finds it.

    Args:
        for_training: If not, text that names no part is all `val`.
    """
    if not sources:
        raise InputError("name at least one source")
    features = features or {}
    if unknown := features.keys() - sources.keys():
        raise InputError(
            f"{spell_argument('features')} names {list_some(unknown)}, which is not a source"
        )
    read = []
    for name in sources:
        named = locate_source(name, sources[name], outputs)
        _log.info("Reading %s", name)
        files = bottom_up.find_tsv_files(_list_paths(features.get(name, ()), name))
        part = None if for_training else "val"
        examples = read_source(
            named, columns, readers, default_part=part, encoding=encoding, apart=files
        )
        source = Source(name, examples, files, for_training, list_origins(sources[name]))
        if not files:
            warn_of_missing(name, examples, "kept only the text of")
        if several := sum(bool(e.more_images) for e in examples if e.part == "train"):
            _log.warning("%s: nothing learns from %d questions about several images", name, several)
        if for_training or not source.find_tested_questions():
            # Without a val part, nothing could be validated, and perhaps nothing asked about.
            source = dataclasses.replace(source, examples=hold_out(source.examples))
        if features and not files and any(e.image_path for e in source.examples):
            raise InputError(
                f"{name} has images and no {spell_argument('features')}. One model cannot read two "
                "kinds of features, so give TSV files for every source with images, or for none"
            )
        read.append(source)
    return read


def locate_source(name: str, given: Given, outputs: Sequence[Path]) -> list[Path]:
    """Returns its paths. None may be one of the `outputs`, the last of which keeps downloads."""
    check_name(name)
    named, written = _list_paths(given, name, *outputs[-1:]), set(map(os.path.realpath, outputs))
    if shared := [path for path in named if os.path.realpath(path) in written]:
        raise InputError(f"{list_some(shared)}: is a source, so write the output to another folder")
    return named


def describe_pending(sources: NamedPaths, output: Path | None) -> list[str]:
    """Returns the size and the licence of each download that reading them would start."""
    return locating.describe_pending(
        (t for one in sources.values() for t in list_names(one)), output
    )


def list_origins(given: Given) -> list[str]:
    """Returns a source's `origins`, once it is located."""
    return locating.list_origins(list_names(given))


def list_names(given: Given) -> list[str]:
    """Returns those of a source's paths that are given as text."""
    return [one for one in _list_each(given) if isinstance(one, str)]


def warn_of_missing(name: str, examples: Sequence[Example], consequence: str) -> None:
    """Warns of the questions whose images are missing, and says what becomes of them."""
    if missing := [e.image_id for e in examples if e.question and e.image_id and not e.image_path]:
        _log.warning(
            "%s: %s %s questions whose images are missing: %s",
            name,
            consequence,
            f"{len(missing):,}",
            list_some(dict.fromkeys(missing), 3),
        )


def _list_each(given: Any) -> list[Any]:
    is_one = isinstance(given, str | os.PathLike) or in_memory.is_in_memory(given)
    return [given] if is_one else list(given)


def _list_paths(given: Any, name: str, output: Path | None = None) -> list[Path]:
    named = (
        in_memory.save(one, name) if in_memory.is_in_memory(one) else one
        for one in _list_each(given)
    )
    return [path for one in named for path in locating.resolve_paths(one, output)]
