"""`launch`, with scripts of our own in place of Google's tools and of the hosts' programs."""

import json
import os
import shlex
import subprocess
import sys
import time

import pytest

import crossvqa
from crossvqa import InputError
from crossvqa.config import settings
from crossvqa.pods import bundle, submitting

AWKWARD = ['--gin.NAME=it\'s a "b"', "{'a': [1, 2]}", "$HOME $(id) `id`; *", "", "two\nlines\\"]
WHERE = {"project": "p", "zone": "z"}

RECORDER = """#!{python}
import json, pathlib, sys
here = pathlib.Path(sys.argv[0])
with open(here.with_suffix(".calls"), "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
if "describe" in sys.argv:
    state, *rest = here.with_suffix(".states").read_text().split(",")
    here.with_suffix(".states").write_text(",".join(rest))
    print(state)
"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Returns the arguments of each call to a program."""
    for name in ("gcloud", "gcluster", "job"):
        (tmp_path / name).write_text(RECORDER.format(python=sys.executable))
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    monkeypatch.setattr(submitting, "_POLL_SECONDS", 0)

    def read(name):
        file = tmp_path / f"{name}.calls"
        return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []

    return read


def on_a_host(script, home):
    (home / "crossvqa-venv" / "bin").mkdir(parents=True)
    (home / "crossvqa-venv" / "bin" / "activate").touch()
    subprocess.run(["bash", "-c", script], cwd=home, check=True)


def test_a_dry_runs_lines_carry_arguments_intact_through_two_shells(cli, calls, tmp_path):
    status, output, _ = cli("launch", "--tpu_type=v4-32", "--dry_run", "--", "job", *AWKWARD)
    assert status == 0 and not calls("gcloud")
    subprocess.run(["bash", "-c", output], check=True)
    create, *_, start = calls("gcloud")
    assert {"--accelerator-type=v4-32", "--project=PROJECT", "--zone=ZONE"} <= set(create)
    assert "--worker=all" in start
    on_a_host(start[-1], tmp_path)
    deadline = time.monotonic() + 60
    while not calls("job") and time.monotonic() < deadline:
        time.sleep(0.01)
    assert calls("job") == [AWKWARD]


def test_arguments_arrive_intact_on_gke(calls, tmp_path):
    crossvqa.launch("v5e-16", ["job", *AWKWARD], cluster="c", image="i", **WHERE)
    [submit] = calls("gcluster")
    assert {"--compute-type=ct5lp-hightpu-4t", "--topology=4x4"} <= set(submit)
    on_a_host(submit[-1].replace("$$", "$"), tmp_path)  # As Kubernetes does.
    assert calls("job") == [AWKWARD]


@pytest.mark.parametrize(
    ("states", "verbs"),
    [
        (",WAITING_FOR_RESOURCES,PROVISIONING,ACTIVE", ["create"]),
        ("SUSPENDING,SUSPENDED,ACTIVE", ["delete", "create"]),
        ("ACTIVE", []),
    ],
)
def test_a_slice_is_made_replaced_or_reused(calls, tmp_path, states, verbs):
    (tmp_path / "gcloud.states").write_text(states)
    crossvqa.launch("v4-8", ["job"], spot=True, **WHERE)
    done = [call[3] for call in calls("gcloud") if call[3] != "describe"]
    assert done == [*verbs, "scp", "ssh", "ssh"]


def test_a_request_that_fails_starts_nothing(calls, tmp_path):
    (tmp_path / "gcloud.states").write_text(",FAILED")
    with pytest.raises(InputError, match="crossvqa-v4-8 is FAILED"):
        crossvqa.launch("v4-8", ["job"], **WHERE)
    assert [call[3] for call in calls("gcloud")] == ["describe", "create", "describe"]


@pytest.mark.parametrize(
    ("bindings", "message"),
    [([], "set the gin macro MODEL_DIR"), (["MODEL_DIR=m", "BATCH_SIZE=7"], "does not divide")],
)
def test_a_job_that_would_fail_costs_no_pod(calls, bindings, message):
    command = ["train", "--gin_file=models/vqag_tiny.gin", "--gin_file=runs/captions.gin"]
    with pytest.raises(InputError, match=message):
        crossvqa.launch("v4-8", [*command, *(f"--gin.{b}" for b in bindings)], **WHERE)
    assert not calls("gcloud")


def test_a_local_gin_file_travels_with_what_it_includes(tmp_path):
    (tmp_path / "base.gin").write_text("include 'runs/eval.gin'\nSPLIT = \"it's\"\n")
    (mine := tmp_path / "mine.gin").write_text(f"include '{tmp_path}/base.gin'\nBATCH_SIZE = 8\n")
    launched = crossvqa.launch("v4-8", ["eval", "--gin_file", str(mine)], dry_run=True)
    words = shlex.split(launched["commands"][-1][-1])
    assert {"--gin_file=crossvqa-job.gin", "--pod"} <= set(words) and str(mine) not in words
    (sent := tmp_path / "sent.gin").write_text(words[words.index("%s") + 1])
    expected = settings.as_text([mine], (), ())
    (tmp_path / "base.gin").unlink()
    assert settings.as_text([sent], (), ()) == expected and "it's" in expected


def test_the_bundle_builds_into_the_whole_package(python, tmp_path):
    bundle.write(tmp_path)
    subprocess.run(["tar", "xf", bundle.NAME], cwd=tmp_path, check=True)
    python("-m", "hatchling", "build", "-t", "wheel", cwd=tmp_path / "crossvqa-job")
    [wheel] = (tmp_path / "crossvqa-job" / "dist").iterdir()
    listed = python("-m", "zipfile", "-l", wheel).stdout
    assert "crossvqa/gin/recipes/paper.gin" in listed and "crossvqa/tasks/registry.py" in listed
