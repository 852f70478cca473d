"""Published models, from a folder or from the Hugging Face hub."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from crossvqa.errors import InputError


@contextlib.contextmanager
def model_folder(name: str, *patterns: str, revision: str | None = None) -> Iterator[Path]:
    """Yields a folder with the model's files of these patterns. Any fault in it names the model."""
    import huggingface_hub

    folder = Path(name).expanduser()
    try:
        if not folder.is_dir():
            wanted = list(patterns)
            folder = Path(
                huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=wanted)
            )
        yield folder
    except Exception as error:  # The hub and the file formats raise many types.
        raise InputError(f"cannot load {name!r}, as a folder or from the hub: {error}") from error
