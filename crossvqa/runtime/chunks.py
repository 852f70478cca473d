"""The finished pieces of a long job, kept so that an interruption costs only one."""

import dataclasses
from collections.abc import Callable
from typing import Any

from crossvqa.errors import InputError, spell_argument
from crossvqa.runtime import hosts, storage
from crossvqa.runtime.paths import Path


@dataclasses.dataclass(frozen=True)
class Shard:
    """One of several separate jobs that share the work."""

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise InputError(
                f"{spell_argument('shard_id')} must be from 0 to below the {self.count} shards"
            )


@dataclasses.dataclass(frozen=True)
class Chunks:
    """A folder of results, each filed under a fingerprint of its inputs."""

    folder: Path

    def has(self, inputs: Any) -> bool:
        return hosts.on_lead(self._path(inputs).exists)()

    def ensure(self, inputs: Any, compute: Callable[[], Any]) -> None:
        """Stores what `compute` returns, which must be JSON data, unless that is done."""
        if not self.has(inputs):
            storage.write_manifest(self._path(inputs), result=compute())

    def forget(self, inputs: Any) -> None:
        storage.remove(self._path(inputs))

    def read(self, inputs: Any) -> Any:
        return storage.read_manifest(self._path(inputs))["result"]

    def _path(self, inputs: Any) -> Path:
        return self.folder / f"{storage.fingerprint(inputs)}.json"
