"""A gin of our own for the time of one call, so that the caller's is left as it was.

gin keeps its state in globals, and has no public way to set any of it aside.
"""

import contextlib
import io
import os
import sys
from collections.abc import Iterator, Sequence

import gin

from crossvqa.chat import addresses
from crossvqa.runtime import formats, paths, storage, user_code
from crossvqa.runtime.paths import PathLike


@contextlib.contextmanager
def own_gin(search_paths: Sequence[PathLike]) -> Iterator[None]:
    """Starts with no bindings. It looks for files here, in the paths, then in installed packages.

    gin's own way of looking in packages fails on any plain folder called `runs` or `models`.
    """
    state = vars(gin.config)
    ours = {
        "_CONFIG": {},
        "_OPERATIVE_CONFIG": {},
        "_SINGLETONS": {},
        "_IMPORTS": set(),
        "_CONFIG_IS_LOCKED": False,
        "_LOCATION_PREFIXES": [*state["_LOCATION_PREFIXES"], *map(str, search_paths), *sys.path],
        "_FILE_READERS": [(_open, is_file)],
    }
    theirs = {name: state[name] for name in ours}
    state.update(ours)
    try:
        with user_code.import_from_working_directory(), gin.config_scope(None):
            yield
    finally:
        state.update(theirs)


def is_file(file: str) -> bool:
    return paths.as_path(file).is_file() if paths.is_remote(file) else os.path.isfile(file)


def _open(file: str) -> io.StringIO:
    text = paths.read_text(file)
    if os.path.basename(file) == "config.gin":
        text = formats.upgrade_config(text, file)
        if (paths.as_path(file).parent / storage.OUTPUT_TAG).exists():
            text = addresses.withhold(text)
    stream = io.StringIO(text)
    stream.name = file  # For gin's messages.
    return stream
