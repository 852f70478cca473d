"""Servers that a command starts on this host, and that never outlive it."""

import collections
import contextlib
import contextvars
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence

from crossvqa.runtime import watcher

_KEPT_LINES = 5000

_cleanup = contextvars.ContextVar[contextlib.ExitStack | None]("cleanup", default=None)


@contextlib.contextmanager
def stop_afterwards() -> Iterator[None]:
    """Stops the servers that the enclosed work starts. It also decorates a command's function."""
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_cleanup.reset, _cleanup.set(cleanup))
        yield


class Server:
    """A program and all its children, started at once under `watcher`.

    They end at `stop`, with the enclosing `stop_afterwards`, or else with this process.

    Attributes:
        log: The last lines that they wrote.
        last_heard: When that was, by `time.monotonic`.
        is_stopped: Whether `stop` has been called.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.log = collections.deque[str](maxlen=_KEPT_LINES)
        self.last_heard, self.is_stopped = time.monotonic(), False
        self._lock = threading.Lock()
        self._watcher = subprocess.Popen(
            [sys.executable, "-I", "-S", watcher.__file__, str(os.getpid()), *command],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        if cleanup := _cleanup.get():
            cleanup.callback(self.stop)

    @property
    def has_ended(self) -> bool:
        return self._watcher.poll() is not None

    def stop(self) -> None:
        """Ends them all, and waits until they have let go of their devices."""
        with self._lock:
            if self.is_stopped:
                return
            self.is_stopped = True
            try:
                self._watcher.terminate()
                self._watcher.wait()
            finally:  # For a second Ctrl-C, or a watcher that was itself killed.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._watcher.pid, signal.SIGKILL)
            # Each of them holds the log's pipe open until it is gone.
            self._reader.join(watcher.GRACE_SECONDS)

    def _read(self) -> None:
        assert self._watcher.stdout
        with self._watcher.stdout as lines:
            for line in lines:
                self.log.append(line.rstrip())
                self.last_heard = time.monotonic()
