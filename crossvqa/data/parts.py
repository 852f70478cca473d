"""The examples of a source, a generated split or a run, by part."""

from collections.abc import Mapping, Sequence

from crossvqa.data.example import PARTS, Example, part_named
from crossvqa.data.sources import read_source, source_paths
from crossvqa.data.splits import find_splits
from crossvqa.errors import InputError, list_some
from crossvqa.runtime.paths import Path, PathLike


def read_parts(
    path: PathLike,
    split: str | None = None,
    columns: Mapping[str, str] | None = None,
    find_images: bool = True,
    encoding: str | None = None,
    apart: Sequence[Path] = (),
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
        examples = read_source(
            named, columns, find_images=find_images, encoding=encoding, apart=apart
        )
        parts = {
            part: found for part in PARTS if (found := [e for e in examples if e.part == part])
        }
    if split is None:
        return parts
    if (name := split if split in parts else part_named(split)) not in parts:
        raise InputError(f"{path}: has no split {split!r}; it has {list_some(parts, 20)}")
    return {str(name): parts[str(name)]}
