"""Works on the next items in threads, while the caller has this one."""

import collections
import itertools
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")
_Item = TypeVar("_Item")


def prefetched(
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
