"""`launch`, with scripts of our own in place of Google's tools and of the hosts' programs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
import zipfile
from importlib import metadata
from unittest.mock import Mock

import pytest

import crossvqa
from crossvqa import InputError
from crossvqa.config import parsing
from crossvqa.pods import bundle, submitting
from crossvqa.runtime import paths, storage

AWKWARD = ['--gin.NAME=it\'s a "b"', "{'a': [1, 2]}", "$HOME $(id) `id`; *", "", "two\nlines\\"]
GKE = {"cluster": "c", "image": "i"}
WHERE = {"project": "p", "zone": "z"}

RECORDER = """#!{python}
import json, os, pathlib, subprocess, sys
here = pathlib.Path(sys.argv[0])
with open(here.with_suffix(".calls"), "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
if os.environ.get("FAILING") in sys.argv:
    sys.exit(1)
if "scp" in sys.argv:
    here.with_suffix(".sent").write_bytes(pathlib.Path(sys.argv[5]).read_bytes())
if "scp" in sys.argv and os.environ.get("MANY_HOSTS"):
    here.with_suffix(".keys").write_text(subprocess.getoutput("ssh-add -L"))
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
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setattr(submitting, "time", Mock())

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
    (tmp_path / bundle.NAME).touch()
    subprocess.run(["bash", "-c", output], cwd=tmp_path, check=True)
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
    expected = parsing.render_config([mine], (), ())
    (tmp_path / "base.gin").unlink()
    assert parsing.render_config([sent], (), ()) == expected and "it's" in expected


@pytest.mark.skipif(not shutil.which("ssh-agent"), reason="install openssh-client")
@pytest.mark.parametrize("users_agent", [None, "without the key", "with the key"])
def test_an_agent_holds_gclouds_key_for_the_copy(calls, tmp_path, monkeypatch, users_agent):
    (tmp_path / "gcloud.states").write_text("ACTIVE")
    monkeypatch.setenv("MANY_HOSTS", "1")
    key = tmp_path / ".ssh" / "google_compute_engine"
    script = f"{sys.executable} -m crossvqa launch --tpu_type=v4-32 --project=p --zone=z -- job"
    script += " && ssh-add -L > users.keys"
    if users_agent == "with the key":
        script = f"mkdir .ssh && ssh-keygen -q -N '' -f {key} && ssh-add {key} && {script}"
    command = [*["ssh-agent"] * bool(users_agent), "bash", "-c", script]
    subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, check=False)
    public = key.with_suffix(".pub").read_text().split()[1]
    assert public in (tmp_path / "gcloud.keys").read_text()
    assert (public in (tmp_path / "users.keys").read_text()) == (users_agent == "with the key")


@pytest.mark.parametrize("failing", ["create", "scp", "ssh"])
def test_a_launch_that_fails_says_how_to_stop_paying(cli, calls, tmp_path, monkeypatch, failing):
    (tmp_path / "gcloud.states").write_text(",ACTIVE")
    monkeypatch.setenv("FAILING", failing)
    status, _, errors = cli("launch", "--tpu_type=v4-8", "--project=p", "--zone=z", "--", "job")
    assert status == 2 and "queued-resources delete crossvqa-v4-8" in errors.splitlines()[-1]


def test_an_interrupted_launch_says_so_too(calls, tmp_path, monkeypatch, caplog):
    (tmp_path / "gcloud.states").write_text(",WAITING_FOR_RESOURCES")
    monkeypatch.setattr(submitting, "time", Mock(sleep=Mock(side_effect=KeyboardInterrupt)))
    with pytest.raises(KeyboardInterrupt):
        crossvqa.launch("v4-8", ["job"], **WHERE)
    assert "queued-resources delete" in caplog.messages[-1]


def test_gke_jobs_get_the_service_account_and_a_name_each(calls, caplog):
    for account in ("writer", None):
        crossvqa.launch("v5e-256", ["job", "gs://b"], **GKE, service_account=account, **WHERE)
        assert ("`service_account`" in caplog.text) == (not account)
    first, second = calls("gcluster")
    assert "--service-account=writer" in first and first[2] != second[2]
    assert len(first[2].removeprefix("--name=")) == 28  # gcluster's limit.


def test_tpu7x_goes_to_gke_with_one_container_a_host():
    [submit] = crossvqa.launch("tpu7x-64", ["job"], **GKE, dry_run=True)["commands"]
    flags = ["--compute-type=tpu7x-standard-4t", "--topology=2x4x4"]
    assert {*flags, "--gke-disable-parallel-containers"} <= set(submit)
    with pytest.raises(InputError, match="not offered as a queued resource"):
        crossvqa.launch("tpu7x-64", ["job"], dry_run=True)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working directory with modules that a gin file, a macro and a SPEC name."""
    files = {
        "job.gin": "import sent_by_gin\ninclude 'runs/eval.gin'\n",
        "sent_by_gin.py": "import json\nfrom sent_package import inner\n",
        "sent_package/inner.py": "def f():\n    import sklearn.svm, optional_and_absent\n",
        "sent_package/labels.txt": "cat",
        "sent_package/.env": "secret",
        "sent_tasks.py": "import crossvqa.tasks",
        "sent_spec.py": "import not_installed_anywhere",
        "unrelated.py": "",
    }
    for name, text in files.items():
        (tmp_path / "project" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    yield ["eval", "--gin_file=job.gin", "--gin.MIXTURE_OR_TASK_MODULE=sent_tasks"]
    for name in [name for name in sys.modules if name.startswith("sent_")]:
        del sys.modules[name]


def test_the_users_modules_and_what_they_import_are_installed(calls, project, python, tmp_path):
    (tmp_path / "gcloud.states").write_text("ACTIVE")
    crossvqa.launch("v4-8", project, **WHERE)
    subprocess.run(["tar", "xf", "gcloud.sent"], cwd=tmp_path, check=True)
    python("-m", "hatchling", "build", "-t", "wheel", cwd=tmp_path / "crossvqa-job")
    [wheel] = map(zipfile.ZipFile, (tmp_path / "crossvqa-job" / "dist").iterdir())
    names = set(wheel.namelist())
    assert {"crossvqa/gin/recipes/paper.gin", "crossvqa/tasks/registry.py"} <= names
    sent = ["sent_by_gin.py", "sent_package/inner.py", "sent_package/labels.txt", "sent_tasks.py"]
    assert sorted(name for name in names if not name.startswith("crossvqa")) == sent
    [about] = (wheel.read(name).decode() for name in names if name.endswith("METADATA"))
    assert f"Requires-Dist: scikit-learn=={metadata.version('scikit-learn')}" in about


def test_the_users_modules_reach_a_gke_job(calls, project, tmp_path, caplog):
    crossvqa.launch("v4-8", project, **GKE, **WHERE)
    assert "the image must have scikit-learn" in caplog.text
    script = calls("gcluster")[0][-1].replace("$$", "$").partition("exec crossvqa")[0]
    (host := tmp_path / "host").mkdir()
    on_a_host(f"{script}{sys.executable} -c 'import sent_by_gin'", host)
    assert (host / "sent_tasks.py").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["generate", "r", "--writer=py:absent:f"], "the job needs the module absent"),
        (["study", "fidelity", "r", "--model", "py:sent_spec:f"], "sent_spec.py needs the module"),
        (["study", "fidelity", "r", "--model", "flax:a", "hf:b"], "hf:b needs torch"),
        (["generate", "--out", "o", "with_torch"], "hf:b needs torch"),
        (["study", "generator", "with_module"], "the job needs the module absent"),
        (["infer", "--gin.CHECKPOINT_PATH=with_module/checkpoint_5"], "needs the module gone"),
    ],
)
def test_what_the_pod_would_lack_costs_no_pod(calls, project, words, message):
    training = {"model": {"type": "gone:Config"}}
    saved = {
        "with_torch/config.gin": "settings.Generation.checker = \\\n    'hf:b'",
        "with_module/config.gin": "from absent.sub import thing",
        "with_module/model.json": json.dumps({"format_version": 2, "training": training}),
    }
    for name, text in saved.items():
        storage.write_text(paths.as_path(name), text)
    with pytest.raises(InputError, match=message):
        crossvqa.launch("v4-8", words, **WHERE)
    assert not calls("gcloud")
