"""Turns SIGTERM on any host into a stop at the same step on all."""

import collections
import contextlib
import signal
import threading

import jax
import numpy as np

from crossvqa.runtime import hosts
from crossvqa.training.mesh import by_device

EXIT_STATUS = 128 + signal.SIGTERM


class StopRequest(contextlib.ExitStack):
    """Each device takes its host's vote into the step, which returns whether any said stop."""

    def __init__(self, mesh: jax.sharding.Mesh) -> None:
        super().__init__()
        self._votes = [votes_of_this_host(vote, mesh) for vote in (False, True)]
        self._outcomes: collections.deque[jax.Array] = collections.deque()
        self._is_asked = False
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, self._ask)
            self.callback(signal.signal, signal.SIGTERM, previous or signal.SIG_DFL)

    def votes(self) -> jax.Array:
        return self._votes[self._is_asked]

    def is_carried(self, outcome: jax.Array) -> bool:
        """Reads the step before this one, so that the devices always have a step in hand."""
        self._outcomes.append(outcome)
        return len(self._outcomes) > 1 and bool(self._outcomes.popleft())

    def was_made(self) -> bool:
        """Whether any host was asked, even too late for a vote."""
        return any(hosts.run_on_each(lambda: self._is_asked))

    def _ask(self, *_: object) -> None:
        self._is_asked = True


def votes_of_this_host(vote: bool, mesh: jax.sharding.Mesh) -> jax.Array:
    return jax.make_array_from_callback((mesh.size,), by_device(mesh), lambda _: np.array([vote]))
