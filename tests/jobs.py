"""Real processes, and the undisturbed run that they are compared with."""

import functools
import gc
import multiprocessing
import os
import socket
import sys
import tempfile

import numpy as np
import pytest

from crossvqa.data.splits import find_splits
from crossvqa.runtime import paths

# Loading these takes longer than most jobs, so each job is a fork of a process that has them.
LOADED = [
    "crossvqa.tasks",
    "crossvqa.commands.demo",
    "crossvqa.commands.study",
    "crossvqa.runs.stages",
    "crossvqa.runs.training_stages",
    "crossvqa.training.checkpoints",
    "crossvqa.cli.main",
    "tensorboardX",
]
SHORT = {
    "Scenes.train_images": 60,
    "Scenes.held_out_images": 13,
    "Preparation.shard_size": 24,
    "GeneratorConfig.num_layers": 1,
    "GeneratorConfig.width": 32,
    "GeneratorConfig.mlp_width": 32,
    "generator/Training.learning_rate": 1e-2,
    "TRAIN_STEPS": 150,
    "BATCH_SIZE": 16,
    "EVAL_PERIOD": 100,
    "tagger/Training.steps": 50,
    "classifier/Training.steps": 50,
    "Generation.chunk_size": 5,
    "Generation.batch_size": 16,
    "Generation.max_attempts": 2,
}


class Job:
    """A `crossvqa` command in a process of its own."""

    def __init__(self, arguments, options, environment):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(LOADED)
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        work = list(map(str, arguments)), options, environment, self._log.name
        self._process = context.Process(target=_run, args=work)
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill
        self.terminate = self._process.terminate

    @property
    def output(self):
        return paths.read_text(self._log.name)

    def poll(self):
        return self._process.exitcode

    def finish(self, status=0):
        self._process.join(timeout=1800)
        assert self.poll() == status, self.output[-3000:]
        assert "Traceback" not in self.output, self.output[-3000:]
        return self.output


def _run(arguments, options, environment, log):
    import jax

    from crossvqa.cli.main import main
    from crossvqa.diagnosis import samples
    from crossvqa.vision.blobs import Blobs

    samples.choose_network = Blobs  # As `usual_network` does for the tests' own process.
    os.environ.update({name: str(value) for name, value in environment.items()})
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream.fileno())
    gc.freeze()
    gc.set_threshold(200_000, 50, 100)
    for name, value in options.items():
        jax.config.update(name, value)
    try:
        sys.exit(main(arguments))
    finally:  # JAX does this as Python exits, but a fork runs no exit handlers.
        jax.distributed.shutdown()


@pytest.fixture(scope="session")
def full_size(request):
    return request.config.getoption("full_size")


@pytest.fixture(scope="session")
def jax_options(full_size):
    return {"jax_disable_most_optimizations": not full_size}


@pytest.fixture(scope="session")
def start(jax_options):
    """Starts a command, with any of JAX's options. No job outlives the tests."""
    jobs = []

    def start(*arguments, environment=None, **options):
        jobs.append(Job(arguments, jax_options | options, environment or {}))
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
def on_hosts(start, free_port):
    """Starts a command on so many hosts. `environments` has more variables for each."""

    def begin(count, *arguments, environments=None, **options):
        flags = [f"--coordinator_address=127.0.0.1:{free_port()}", f"--process_count={count}"]
        devices = {"jax_num_cpu_devices": 2, "jax_enable_compilation_cache": False}
        return [
            start(
                *arguments, *flags, f"--process_index={index}", environment=own, **devices | options
            )
            for index, own in enumerate(environments or [None] * count)
        ]

    return begin


@pytest.fixture(scope="session")
def on_two_hosts(on_hosts):
    return functools.partial(on_hosts, 2)


@pytest.fixture(scope="session")
def demo(full_size):
    """The demo's arguments, but for `--out`."""
    return ["demo", *(f"--gin.{name}={value}" for name, value in SHORT.items() if not full_size)]


@pytest.fixture(scope="session")
def undisturbed(start, demo, made_once):
    """A short demo, which no test changes."""
    return made_once("undisturbed", lambda run: start(*demo, "--out", run).finish())


@pytest.fixture(scope="session")
def assert_same_as_undisturbed(undisturbed):
    """Compares every checkpoint's arrays and every split's files, bit for bit."""
    import orbax.checkpoint as ocp

    from crossvqa.training.checkpoints import list_steps

    def contents(run):
        found = {}
        for model in paths.list_matching(run / "models"):
            for step in list_steps(model):
                for item in ("model", "optimizer"):
                    arrays = ocp.StandardCheckpointer().restore(model / f"checkpoint_{step}" / item)
                    found[model.name, step, item] = {
                        name: np.asarray(x).tobytes() for name, x in arrays.items()
                    }
        for split in find_splits(run):
            found |= {
                (split.name, f.name): f.read_bytes() for f in paths.list_matching(split.folder)
            }
        return found

    def check(run):
        expected, actual = (contents(paths.as_path(one)) for one in (undisturbed, run))
        assert len({name for name, *_ in expected}) == 4 + 6
        assert any("tfrecord" in str(key) for key in expected)
        assert [key for key in expected | actual if expected.get(key) != actual.get(key)] == []

    return check
