"""What lies under one path of a source: its data files, and its images by name."""

import functools
import os
import re
from collections.abc import Mapping

from crossvqa.data.example import part_named
from crossvqa.data.image_names import IMAGE_SUFFIXES, ImageNames, id_of_image
from crossvqa.data.tables.json_files import read_json
from crossvqa.data.tables.table import NotATableError
from crossvqa.errors import InputError
from crossvqa.errors import blame as blame  # Users' readers import it from here.
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path
from crossvqa.runtime.storage import OUTPUT_TAG


class Listing:
    """A folder, or one file with the images around it. Readers pick their files from it.

    Attributes:
        path: What the user named.
        columns: Maps a table's standard column names to the user's headers.
        encoding: That of its text files, if the user named one.
        root: The folder under which images are looked for.
        passed_over: What looks like data and was not used, each with the reason.
    """

    def __init__(
        self,
        path: Path,
        columns: Mapping[str, str],
        find_images: bool = True,
        encoding: str | None = None,
    ) -> None:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        self.path, self.columns, self.encoding = path, columns, encoding
        self.is_folder = path.is_dir()
        self.root = path if self.is_folder else path.parent
        if not self.is_folder and self.root.name.lower() == "annotations":
            self.root = self.root.parent
        self.passed_over: list[NotATableError] = []
        self._find_images = find_images
        self._taken: set[Path] = set()
        self._names = ImageNames(self.root, lambda: self._tree)
        self._find = functools.cache(self._names.find)
        self.json = functools.lru_cache(maxsize=1)(functools.partial(read_json, encoding=encoding))

    def files(self, pattern: str) -> list[Path]:
        """The files that no reader has taken, by a regex on their lower-case names."""
        files = self._tree if self.is_folder else [self.path]
        return [f for f in files if re.fullmatch(pattern, f.name.lower()) and f not in self._taken]

    def take(self, file: Path) -> None:
        """Hides a file from the readers that come later, and counts it as used."""
        self._taken.add(file)

    def pass_over(self, file: Path, reason: str) -> None:
        """Takes a file, and tells the user why it is not used."""
        self.take(file)
        self.passed_over.append(NotATableError(file, reason, has_records=False))

    def images(self) -> list[Path]:
        """The images that the user named, by naming their folder or the one file."""
        files = self._tree if self.is_folder else [self.path]
        return [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]

    def id_of(self, image: Path) -> str:
        return id_of_image(self._names.inside(image))

    def find_image(self, name: str, near: Path, for_id: bool = False) -> Path | None:
        """Finds what a record calls `name`: a path from the file `near`, a file name or an id.

        If only the text is wanted, it looks only `for_id`: when an id depends on what is found.
        """
        return self._find(name, near) if name and (self._find_images or for_id) else None

    @functools.cached_property
    def _tree(self) -> list[Path]:
        files: list[Path] = []
        visited = set()
        for folder, subfolders, names in paths.walk(self.root):
            is_output = OUTPUT_TAG in names and folder != str(self.root)
            if is_output or (real := os.path.realpath(folder)) in visited:
                subfolders.clear()
                continue
            visited.add(real)
            subfolders[:] = sorted(filter(_is_visible, subfolders))
            files += (Path(folder, name) for name in sorted(filter(_is_visible, names)))
        return files


def part_of_folder(file: Path, top: Path) -> str | None:
    """The part that the nearest of a file's folders under `top` names, as `val2014` does."""
    folders = reversed(file.parts[len(top.parts) : -1]) if file.is_relative_to(top) else ()
    parts = (part_named(name) for name in folders if re.fullmatch(r"[A-Za-z]+\d*", name))
    return next(filter(None, parts), None)


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$", "__MACOSX"))
