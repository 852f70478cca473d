"""Real processes, and the undisturbed run that they are compared with."""

import os
import socket
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from crossvqa.data.splits import find_splits
from crossvqa.runtime import paths
from crossvqa.training.checkpoints import steps_in

SHORT = {
    "Scenes.train_images": 150,
    "Scenes.held_out_images": 13,
    "Preparation.shard_size": 24,
    "TRAIN_STEPS": 200,
    "EVAL_PERIOD": 50,
    "tagger/Training.steps": 50,
    "classifier/Training.steps": 50,
    "Generation.chunk_size": 5,
    "Generation.batch_size": 16,
}


class Job(subprocess.Popen):
    """A `crossvqa` command in a process of its own."""

    def __init__(self, arguments, environment, **options):
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        command = [sys.executable, "-m", "crossvqa", *map(str, arguments)]
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        super().__init__(command, env=environment, stdout=self._log, stderr=self._log, **options)

    @property
    def output(self):
        return paths.read_text(self._log.name)

    def finish(self, status=0):
        assert self.wait(timeout=3600) == status, self.output[-3000:]
        assert "Traceback" not in self.output, self.output[-3000:]
        return self.output


@pytest.fixture(scope="session")
def full_size(request):
    return request.config.getoption("full_size")


@pytest.fixture(scope="session")
def start(tmp_path_factory, full_size):
    """Starts a command. Jobs share their compiled programs, and none outlives the tests."""
    shared = {
        "JAX_PLATFORMS": "cpu",
        "JAX_COMPILATION_CACHE_DIR": tmp_path_factory.mktemp("compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
        "JAX_DISABLE_MOST_OPTIMIZATIONS": not full_size,
    }
    jobs = []

    def start(*arguments, environment=None, **options):
        jobs.append(Job(arguments, shared | (environment or {}), **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as server:
            return server.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def demo(full_size):
    """The demo's arguments, but for `--out`."""
    return ["demo", *(f"--gin.{name}={value}" for name, value in SHORT.items() if not full_size)]


@pytest.fixture(scope="session")
def undisturbed(start, demo, tmp_path_factory):
    run = tmp_path_factory.mktemp("undisturbed")
    start(*demo, "--out", run).finish()
    return run


@pytest.fixture(scope="session")
def assert_same_as_undisturbed(undisturbed):
    """Compares every checkpoint's arrays and every split's files, bit for bit."""
    import orbax.checkpoint as ocp

    def contents(run):
        found = {}
        for model in paths.matching(run / "models"):
            for step in steps_in(model):
                for item in ("model", "optimizer"):
                    arrays = ocp.StandardCheckpointer().restore(model / f"checkpoint_{step}" / item)
                    found[model.name, step, item] = {
                        name: np.asarray(x).tobytes() for name, x in arrays.items()
                    }
        for split in find_splits(run):
            found |= {(split.name, f.name): f.read_bytes() for f in paths.matching(split.folder)}
        return found

    def check(run):
        expected, actual = (contents(paths.as_path(one)) for one in (undisturbed, run))
        assert len({name for name, *_ in expected}) == 4 + 6
        assert any("tfrecord" in str(key) for key in expected)
        assert [key for key in expected | actual if expected.get(key) != actual.get(key)] == []

    return check
