"""Finds a source's images again after they have moved together with the data folder."""

import os
from collections.abc import Mapping

from crossvqa.data.image_files import read_image
from crossvqa.data.images import has_key
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path


def new_locations(keys: Mapping[str, str], near: Path) -> dict[str, str]:
    """Of the locations whose folder has gone, those found under `near` or a folder above it.

    Args:
        keys: Each location's `image_key`. One image of a folder must have the same bytes there.
    """
    samples = {os.path.dirname(at): at for at in keys if not paths.is_remote(at)}
    gone = [] if paths.is_remote(near) else [one for one in samples if not os.path.isdir(one)]
    found = {old: _look(Path(samples[old]), keys[samples[old]], near) for old in gone}
    moved = ((at, found.get(os.path.dirname(at))) for at in keys)
    return {at: os.path.join(folder, os.path.basename(at)) for at, folder in moved if folder}


def _look(old: Path, key: str, near: Path) -> str | None:
    for top in near.parents:
        for start in range(1, len(old.parts)):
            if (new := top.joinpath(*old.parts[start:])).parent.is_dir() and _holds(new, key):
                return str(new.parent)
    return None


def _holds(location: Path, key: str) -> bool:
    try:
        return has_key(read_image(location), key)
    except OSError:
        return False
