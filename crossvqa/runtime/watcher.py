"""A script that runs a program for as long as the process that asked for it lives.

It is started as `watcher.py PARENT_ID PROGRAM ...`, as the leader of a new process group. However
the parent or the program ends, SIGKILL included, it takes that whole group down. It imports
nothing of ours, so that it is running within milliseconds.
"""

import os
import signal
import subprocess
import sys
import time

GRACE_SECONDS = 10


def watch(parent: int, command: list[str]) -> None:
    """Runs the command until it ends, the parent is gone or SIGTERM comes. It never returns."""
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    try:
        program = subprocess.Popen(command)
        while program.poll() is None and os.getppid() == parent and not signals:
            time.sleep(0.05)
        if (status := program.returncode) is not None:
            how = f"with status {status}" if status >= 0 else f"on {signal.Signals(-status).name}"
            print(f"It ended {how}.", flush=True)
        os.killpg(0, signal.SIGTERM)
        program.wait(GRACE_SECONDS)
    except OSError as error:
        print(error, flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    watch(int(sys.argv[1]), sys.argv[2:])
