"""`score-text`: generated text against people's. It loads neither JAX nor TensorFlow."""

from collections.abc import Iterator, Mapping
from typing import cast

from crossvqa.commands import result_types
from crossvqa.data.splits import find_splits
from crossvqa.data.tables.json_files import read_json_records
from crossvqa.errors import InputError, blame, list_some
from crossvqa.metrics.text import ImageText, measure
from crossvqa.preparation.locating import read_parts
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path, PathLike
from crossvqa.text.answers import rank_answers


def score_text(
    references: PathLike,
    results: PathLike,
    *,
    train: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> result_types.TextScores:
    """Measures generated captions or questions against people's on the same images.

    Args:
        references: A source or an annotation file, with captions or questions.
        results: COCO's `[{image_id, caption}]`, what `infer` wrote, or one generated split.
        train: The training text, if it is not the `train` part of `references`.
        columns: Maps a table's standard column names to its own headers.
        encoding: That of the text files, if it is not UTF-8.
    """
    file = paths.as_path(results)
    known = _read_texts(references, columns, encoding, file)
    true = [text for part in known.values() for text in part]
    if splits := find_splits(file):
        if len(splits) > 1:
            raise InputError(f"{file}: name one of its splits: {list_some(s.name for s in splits)}")
        generated = [ImageText.of(pair.as_example()) for pair in splits[0].read_pairs()]
    else:
        generated = list(_read_results(file))
        if unknown := {text.image for text in generated} - {text.image for text in true}:
            raise InputError(
                f"{file}: {references} has no text on image {list_some(sorted(unknown))}"
            )
    if not generated:
        raise InputError(f"{file}: holds no results")
    images = {text.image for text in generated}
    trained = [text for text in known.get("train", ()) if text.image not in images]
    if train:
        parts = _read_texts(train, columns, encoding, file)
        trained = parts.get("train") or [text for part in parts.values() for text in part]
    return cast(result_types.TextScores, measure(generated, true, trained))


def _read_texts(
    path: PathLike, columns: Mapping[str, str] | None, encoding: str | None, results: Path
) -> dict[str, list[ImageText]]:
    parts = read_parts(path, None, columns, find_images=False, encoding=encoding, apart=[results])
    texts = {
        name: [ImageText.of(e) for e in part if e.question or e.caption]
        for name, part in parts.items()
    }
    if not any(texts.values()):
        raise InputError(f"{path}: has no captions or questions")
    return texts


def _read_results(file: Path) -> Iterator[ImageText]:
    for where, record in read_json_records(file):
        with blame(where):
            keys = record.keys() if isinstance(record, dict) else ()
            key = next((k for k in ("caption", "question", "prediction") if k in keys), None)
            if not key or not isinstance(record[key], str):
                raise InputError("needs `image_id`, and a `caption` or `question` as text")
            image = str(record.get("inputs", record)["image_id"]).removesuffix(".0")
            text = ImageText.from_output(image, record[key])
            yield text._replace(answers=text.answers or rank_answers(record.get("answers", ())))
