"""gcloud copies to several hosts at once only if an ssh-agent holds its key."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from crossvqa.pods import programs


@contextlib.contextmanager
def in_an_agent() -> Iterator[dict[str, str]]:
    """Yields the environment for gcloud. An agent of the user's is used, but never changed."""
    key = Path.home() / ".ssh" / "google_compute_engine"
    if not key.exists():  # gcloud would make it on first use, when the slice is already paid for.
        key.parent.mkdir(0o700, exist_ok=True)
        no_passphrase = [] if sys.stdin and sys.stdin.isatty() else ["-N", ""]
        programs.run(["ssh-keygen", "-q", "-t", "rsa", "-f", str(key), *no_passphrase])
    fingerprint = programs.ask(["ssh-keygen", "-l", "-f", str(key)]).split()[1:2]
    if set(fingerprint) & set(programs.ask(["ssh-add", "-l"]).split()):
        yield dict(os.environ)
        return
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"SSH_AUTH_SOCK": f"{folder}/agent"}
        start = ["ssh-agent", "-D", "-a", environment["SSH_AUTH_SOCK"]]
        with subprocess.Popen(start, stdout=subprocess.PIPE) as agent:
            try:
                assert agent.stdout
                agent.stdout.readline()  # It prints its address once it listens.
                programs.run(["ssh-add", str(key)], env=environment)
                yield environment
            finally:
                agent.terminate()
