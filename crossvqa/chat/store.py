"""One model's replies on disk. Each is there as soon as it is added."""

import contextlib
import json
import uuid
from collections.abc import Mapping

from crossvqa.chat.model import Reply
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path


def find_replies(run: Path | None) -> Path:
    """Returns the folder for the replies of a model that writes no splits."""
    return run / "results" / "_replies" if run else paths.find_user_cache() / "replies"


class ReplyStore:
    """Every process writes files of its own, so that any number can share the folder."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._own: Path | None = None

    def read(self) -> dict[str, Reply]:
        found = {}
        for content in paths.for_each_file(self._folder, _read, self._files()):
            for line in content.splitlines():
                # A kill can cut a line, whose request is then simply made again.
                with contextlib.suppress(ValueError, TypeError):
                    key, *fields = json.loads(line)
                    found[key] = Reply(*fields)
        return found

    def add(self, replies: Mapping[str, Reply]) -> None:
        text = "".join(json.dumps([key, *reply]) + "\n" for key, reply in replies.items())
        file = self._own or self._folder / f"{self._name}-{uuid.uuid4().hex}.jsonl"
        if paths.is_remote(file):  # A bucket's file cannot grow.
            file.write_text(text)
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        with open(file, "a") as lines:
            lines.write(text)
        self._own = file

    def clear(self) -> None:
        paths.for_each_file(self._folder, lambda file: file.unlink(missing_ok=True), self._files())

    def _files(self) -> list[Path]:
        return paths.list_matching(self._folder, f"{self._name}-*.jsonl")


def _read(file: Path) -> bytes:
    try:
        return paths.read_bytes(file)
    except FileNotFoundError:  # Another process has just finished the same job.
        return b""
