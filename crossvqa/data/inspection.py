"""What a source, an annotation file or a generated split holds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossvqa.data.example import PARTS, Example, part_named
from crossvqa.data.picture_files import map_pictures
from crossvqa.data.sources import read_source, source_paths
from crossvqa.data.splits import find_splits
from crossvqa.errors import InputError, some
from crossvqa.paths import PathLike

_OPTIONAL = ("caption", "query", "box", "choices", "right_choice")


def read_parts(
    path: PathLike,
    split: str | None = None,
    columns: Mapping[str, str] | None = None,
    find_pictures: bool = True,
) -> dict[str, list[Example]]:
    """A source's examples by part; one generated split's as `test`; a run's by split name."""
    named = source_paths(path)
    if generated := find_splits(named[0]):
        names = [s.name for s in generated] if len(generated) > 1 else ["test"]
        parts = {
            name: [pair.as_example() for pair in found.pairs()]
            for name, found in zip(names, generated, strict=True)
        }
    else:
        examples = read_source(named, columns, find_pictures=find_pictures)
        parts = {
            part: found for part in PARTS if (found := [e for e in examples if e.part == part])
        }
    if split is None:
        return parts
    if (name := split if split in parts else part_named(split)) not in parts:
        raise InputError(f"{path}: has no split {split!r}; it has {some(parts, 20)}")
    return {str(name): parts[str(name)]}


def inspect(
    path: PathLike, *, split: str | None = None, columns: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Counts what a source, an annotation file or a generated split holds.

    Every picture is decoded, so that the unreadable ones are found before a long job.

    Args:
        path: A folder or a file.
        split: Only this part.
        columns: Maps a table's standard column names to its own headers.

    Returns:
        `splits`: for each, the counts `questions`, `answered`, `captions`, `images` (readable),
        `missing_images` and `unreadable_images`; and `unreadable`, from file to reason.
    """
    is_generated = bool(find_splits(source_paths(path)[0]))
    parts = read_parts(path, split, columns)
    return {"splits": {name: _count(examples, is_generated) for name, examples in parts.items()}}


def records(
    path: PathLike, *, split: str | None = None, columns: Mapping[str, str] | None = None
) -> Iterator[dict[str, Any]]:
    """Yields each question, caption or query; from a source with none, each picture.

    The arguments are those of `inspect`. A generated record also has its style and controls.
    """
    found = find_splits(source_paths(path)[0])
    generated = {pair.id: vars(pair) for one in found for pair in one.pairs()}
    examples = [e for part in read_parts(path, split, columns).values() for e in part]
    for example in [e for e in examples if e.has_text] or examples:
        yield {
            "id": example.id,
            "image_id": example.image_id,
            "image_path": example.image_path,
            "question": example.question,
            "answers": list(example.answers),
            "split": example.part,
            **{name: v for name in _OPTIONAL if (v := getattr(example, name)) or v == 0},
            **generated.get(example.id, {}),
        }


def _count(examples: Sequence[Example], is_generated: bool) -> dict[str, Any]:
    from crossvqa.data.pictures import load_picture  # `score` starts faster without Pillow.

    files = {example.image_id: example.image_path for example in examples if example.image_id}
    # A generated split holds its own pictures, so the original files do not matter.
    found = [] if is_generated else list(filter(None, files.values()))
    _, unreadable = map_pictures(lambda content: load_picture(content, at_least=1).size, found)
    missing = 0 if is_generated else len(files) - len(found)
    return {
        "questions": sum(bool(example.question) for example in examples),
        "answered": sum(bool(example.answers) for example in examples),
        "captions": sum(bool(example.caption) for example in examples),
        "queries": sum(bool(example.query) for example in examples),
        "images": len(files) - missing - len(unreadable),
        "missing_images": missing,
        "unreadable_images": len(unreadable),
        "unreadable": unreadable,
    }
