"""Work in threads: doing the next items ahead of need, within a bound on memory."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")
_Item = TypeVar("_Item")


def prefetch(
    function: Callable[[_Item], _T], items: Iterable[_Item], ahead: int, threads: int
) -> Generator[_T]:
    """Maps in order, with `ahead` results under way. Close it to stop the threads."""
    workers = ThreadPoolExecutor(threads)
    futures = (workers.submit(function, item) for item in items)
    started = collections.deque(itertools.islice(futures, ahead))
    try:
        while started:
            started.extend(itertools.islice(futures, 1))
            yield started.popleft().result()
    finally:
        workers.shutdown(cancel_futures=True)


class Budget:
    """An amount that threads share. One that needs more than all of it waits to be alone."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def hold(self, amount: int) -> Iterator[None]:
        amount = min(amount, self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            with self._changed:
                self._free += amount
                self._changed.notify_all()
