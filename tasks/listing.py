"""Keeps the tasks that can have no examples out of seqio's lists, though their names resolve.

A release registered every kind of task for every source, and programs may name any of them.
"""

from collections.abc import Iterator, MutableMapping
from typing import Any

import seqio


class _Providers(MutableMapping[str, Any]):
    """Takes the place of a registry's dict. Looking up finds more than iterating does."""

    def __init__(self, listed: MutableMapping[str, Any]) -> None:
        self.listed = listed
        self.unlisted: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        return self.listed[name] if name in self.listed else self.unlisted[name]

    def __setitem__(self, name: str, provider: Any) -> None:
        self.listed[name] = provider

    def __delitem__(self, name: str) -> None:
        del (self.listed if name in self.listed else self.unlisted)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.listed)

    def __len__(self) -> int:
        return len(self.listed)


def put(provider: seqio.Task | seqio.Mixture, is_listed: bool = True) -> None:
    """Registers it, in the place of any of its name."""
    registry = seqio.TaskRegistry if isinstance(provider, seqio.Task) else seqio.MixtureRegistry
    if not isinstance(registry._REGISTRY, _Providers):
        registry._REGISTRY = _Providers(registry._REGISTRY)
    registry.remove(provider.name)
    if is_listed:
        registry.add_provider(provider.name, provider)
    else:
        registry._REGISTRY.unlisted[provider.name] = provider
