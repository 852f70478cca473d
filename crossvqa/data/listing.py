"""What lies under one path of a source: its data files, and its images by name."""

import contextlib
import csv
import functools
import json
import os
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from crossvqa.errors import InputError, first_few
from crossvqa.runtime import paths, released
from crossvqa.runtime.paths import Path
from crossvqa.runtime.storage import OUTPUT_TAG

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .gif .bmp .tif .tiff .avif .heic .heif".split()
)

_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_|abstract_v002_[a-z]+\d{4}_|(?=0))(\d{12})", re.I)


def id_of_image(name: str) -> str:
    """The id of an image at a relative path. Official file names keep their dataset's id.

    >>> id_of_image("val2014/COCO_val2014_000000000042.jpg"), id_of_image("cats/1.jpg")
    ('42', 'cats/1.jpg')
    """
    path = PurePosixPath(name)
    if match := _COCO_NAME.fullmatch(path.stem):
        return str(int(match[1]))
    return path.name if path.name.startswith("VizWiz_") else name


@contextlib.contextmanager
def blame(where: object) -> Iterator[None]:
    """Reports a fault in the enclosed reading as one at `where`."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{where}: not UTF-8 text; save it as UTF-8") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{where}: not valid JSON: {error}") from error
    except KeyError as error:
        raise InputError(f"{where}: has no {error}") from error
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, csv.Error) as error:
        raise InputError(f"{where}: {error}") from error


def read_json(file: Path) -> Any:
    """Parses a JSON file. Numbers stay text, as ids and answers such as 1.50 must."""
    with blame(file):
        return parse_json(paths.read_text(file))


def parse_json(text: str) -> Any:
    return json.loads(text, parse_int=str, parse_float=str, object_hook=_keep_only_answer)


def _keep_only_answer(record: dict[str, Any]) -> Any:
    # VQA v2 holds millions of these objects; as shared strings they take a tenth of the memory.
    is_vote = "answer_confidence" in record or "answer_id" in record
    if is_vote and "question" not in record and isinstance(record.get("answer"), str):
        return sys.intern(record["answer"])
    return record


@released.keeps_old_names
class Listing:
    """A folder, or one file with the images around it. Readers pick their files from it.

    Attributes:
        path: What the user named.
        columns: Maps a table's standard column names to the user's headers.
        root: The folder under which images are looked for.
        passed_over: Tables in the folder that hold no questions, each with the reason.
    """

    def __init__(self, path: Path, columns: Mapping[str, str], find_images: bool = True) -> None:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        self.path = path
        self.columns = columns
        self.is_folder = path.is_dir()
        self.root = path if self.is_folder else path.parent
        if not self.is_folder and self.root.name.lower() == "annotations":
            self.root = self.root.parent
        self.passed_over: dict[Path, str] = {}
        self._find_images = find_images
        self._taken: set[Path] = set()
        self.json = functools.lru_cache(maxsize=1)(read_json)

    def files(self, pattern: str) -> list[Path]:
        """The files that no reader has taken, by a regex on their lower-case names."""
        files = self._tree if self.is_folder else [self.path]
        return [f for f in files if f not in self._taken and re.fullmatch(pattern, f.name.lower())]

    def take(self, file: Path) -> None:
        """Hides a file from the readers that come later."""
        self._taken.add(file)

    def images(self) -> list[Path]:
        """The images that the user named, by naming their folder or the one file."""
        files = self._tree if self.is_folder else [self.path]
        return [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]

    @released.keeps_old_names
    def id_of(self, image: Path) -> str:
        return id_of_image(self._inside(image))

    def find_image(self, name: str, near: Path, for_id: bool = False) -> Path | None:
        """Finds what a record calls `name`: a path from the file `near`, a file name or an id.

        If only the text is wanted, it looks only `for_id`: when an id depends on what is found.
        """
        name = name.replace("\\", "/").removeprefix(f"{self.root}/" if "://" in name else "")
        if not name or "://" in name or not (self._find_images or for_id):
            return None
        for folder in dict.fromkeys((near.parent, self.root)):
            if self._is_file(file := os.path.join(folder, name)):
                return paths.normalized(Path(file))
        path = PurePosixPath(_fold(name))
        for start in range(len(path.parts)):
            found = self._by_name.get("/".join(path.parts[start:]), [])
            if start:  # A path from another machine ends in ours; cats/1.jpg is not dogs/1.jpg.
                tail = "/".join(path.parts[start:])
                found = [f for f in found if _fold(self._inside(f)) == tail]
            # Copies of an official image are one image. Of others, the nearest is meant.
            if len({self.id_of(file) for file in found}) > 1:
                found = [file for file in found if file.is_relative_to(near.parent)] or found
            if len({self.id_of(file) for file in found}) > 1:
                raise InputError(f"{name!r} could be any of {first_few(found)}; give its full path")
            if found:
                return found[0]
        return None

    def _inside(self, file: Path) -> str:
        return str(file).removeprefix(f"{self.root}/")

    def _is_file(self, file: str) -> bool:
        # A request for each record would take hours on a bucket.
        if paths.is_remote(file):
            return paths.normalized(Path(file)) in self._files
        return os.path.isfile(file)

    @functools.cached_property
    def _files(self) -> set[Path]:
        return set(self._tree)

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

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for file in self._tree:
            if file.suffix.lower() in IMAGE_SUFFIXES:
                parts = self._inside(file).split("/")
                tails = {"/".join(parts[start:]) for start in range(len(parts))}
                for name in set(map(_fold, (*tails, file.stem, self.id_of(file)))):
                    index[name].append(file)
        return index


def _fold(name: str) -> str:
    """Windows and macOS ignore letter case, and macOS stores accents apart."""
    return unicodedata.normalize("NFC", name).lower()


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$", "__MACOSX"))


__getattr__ = released.old_members(globals())
