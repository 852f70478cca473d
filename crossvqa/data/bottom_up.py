"""Streams the published bottom-up attention features (Anderson et al., 2018) from TSV files."""

import base64
import re
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from crossvqa.data.feature_store import ImageFeatures
from crossvqa.data.listing import make_image_id
from crossvqa.errors import InputError
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path

# By the number of columns, where width, height, count, boxes and features stand. Ten is LXMERT's.
_LAYOUTS = {6: (1, 2, 3, 4, 5), 10: (2, 1, 7, 8, 9)}
_TSV_NAME = r"[^.].*\.tsv(\.\d+)?"


def read_bottom_up(
    files: Sequence[Path], wanted: Container[str], skip: Callable[[str, str], None]
) -> Iterator[tuple[str, ImageFeatures]]:
    """Yields the first whole row of each wanted id, and tells `skip` the id and fault of others.

    The global vector is the mean of the regions.
    """
    done, width = set(), 0
    for file in files:
        with paths.open_bytes(file) as lines:
            for number, line in enumerate(lines, 1):
                image_id = normalize_id(
                    line.split(b"\t", 1)[0][:256].decode("utf-8-sig", "replace")
                )
                if image_id in done or image_id not in wanted:
                    continue
                try:
                    features = _parse(line.rstrip(b"\r\n").split(b"\t"), width)
                except ValueError as error:
                    skip(image_id, f"{file}, line {number}: cut or damaged ({error})")
                    continue
                done.add(image_id)
                width = len(features.global_vector)
                yield image_id, features


def find_tsv_files(named: Sequence[Path]) -> list[Path]:
    """Returns the given files, and the `.tsv` and `.tsv.N` files under the given folders."""
    files = []
    for path in named:
        inside = (f for f in paths.list_files(path) if re.fullmatch(_TSV_NAME, f.name))
        if not (found := [path] if path.is_file() else sorted(inside)):
            raise InputError(f"{path}: found no TSV file of features")
        files += found
    return files


def normalize_id(image_id: str) -> str:
    """Spells an id as both a TSV and a source can: as a number, or a name without its suffix."""
    return re.sub(r"\.(jpe?g|png)$", "", make_image_id(PurePosixPath(image_id).name), flags=re.I)


def _parse(fields: list[bytes], expected_width: int) -> ImageFeatures:
    if len(fields) not in _LAYOUTS:
        raise ValueError(f"{len(fields)} columns, not 6 or 10")
    width, height, count, boxes, features = (fields[index] for index in _LAYOUTS[len(fields)])
    size = np.array([float(width), float(height), float(width), float(height)])
    if min(int(count), *size) <= 0:
        raise ValueError("no regions, or no size")
    corners = np.frombuffer(base64.b64decode(boxes), "<f4").reshape(int(count), 4) / size
    regions = np.frombuffer(base64.b64decode(features), "<f4").reshape(int(count), -1)
    if not regions.size or expected_width not in (0, regions.shape[1]):
        raise ValueError(f"{regions.shape[1]} numbers a region, not {expected_width}")
    if not (np.abs(regions).max() <= np.finfo(np.float16).max and np.isfinite(corners).all()):
        raise ValueError("numbers that do not fit 16 bits")
    return ImageFeatures(regions.mean(axis=0), regions, corners)
