"""Scores a file of generated text. Nothing here imports JAX or TensorFlow."""

from collections.abc import Iterator, Mapping
from typing import Any

from crossvqa import paths
from crossvqa.data.inspection import read_parts
from crossvqa.data.listing import blame
from crossvqa.data.readers.rows import json_records
from crossvqa.data.splits import find_splits
from crossvqa.errors import InputError, some
from crossvqa.metrics.text import Text, measure
from crossvqa.paths import Path, PathLike
from crossvqa.text.answers import ranked


def score_text(
    references: PathLike,
    results: PathLike,
    *,
    train: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Measures generated captions or questions against people's on the same pictures.

    Args:
        references: A source or an annotation file, with captions or questions.
        results: COCO's `[{image_id, caption}]`, what `infer` wrote, or one generated split.
        train: The training text, if it is not the `train` part of `references`.
        columns: Maps a table's standard column names to its own headers.

    Returns:
        The figures that docs/metrics.md lists, each None if it cannot be had. `missing` says why
        METEOR or SPICE is.
    """
    known = _texts(references, columns)
    true = [text for part in known.values() for text in part]
    file = paths.as_path(results)
    if splits := find_splits(file):
        if len(splits) > 1:
            raise InputError(f"{file}: name one of its splits: {some(s.name for s in splits)}")
        generated = [Text.of(pair.as_example()) for pair in splits[0].pairs()]
    else:
        generated = list(_read_results(file))
        if unknown := {text.picture for text in generated} - {text.picture for text in true}:
            raise InputError(f"{file}: {references} has no text on picture {some(sorted(unknown))}")
    if not generated:
        raise InputError(f"{file}: holds no results")
    pictures = {text.picture for text in generated}
    trained = [text for text in known.get("train", ()) if text.picture not in pictures]
    if train:
        parts = _texts(train, columns)
        trained = parts.get("train") or [text for part in parts.values() for text in part]
    return measure(generated, true, trained)


def _texts(path: PathLike, columns: Mapping[str, str] | None) -> dict[str, list[Text]]:
    parts = read_parts(path, None, columns, find_pictures=False)
    texts = {
        name: [Text.of(e) for e in part if e.question or e.caption] for name, part in parts.items()
    }
    if not any(texts.values()):
        raise InputError(f"{path}: has no captions or questions")
    return texts


def _read_results(file: Path) -> Iterator[Text]:
    for where, record in json_records(file):
        with blame(where):
            keys = record.keys() if isinstance(record, dict) else ()
            key = next((k for k in ("caption", "question", "prediction") if k in keys), None)
            if not key or not isinstance(record[key], str):
                raise InputError("needs `image_id`, and a `caption` or `question` as text")
            picture = str(record.get("inputs", record)["image_id"]).removesuffix(".0")
            text = Text.written(picture, record[key])
            yield text._replace(answers=text.answers or ranked(record.get("answers", ())))
