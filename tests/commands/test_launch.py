"""`launch`, with scripts of our own in place of Google's tools and of the hosts' programs."""

import http.server
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
import zipfile
from importlib import metadata
from pathlib import Path
from unittest.mock import Mock

import pytest

import crossvqa
from crossvqa import InputError
from crossvqa.cli.main import build_parser
from crossvqa.commands.launch import LOCAL_COMMANDS, POD_COMMANDS
from crossvqa.config import parsing
from crossvqa.pods import bundle, preflight, submitting
from crossvqa.runtime import paths, storage

AWKWARD = ['--gin.NAME=it\'s a "b"', "{'a': [1, 2]}", "$HOME $(id) `id`; *", "", "two\nlines\\"]
GKE = {"cluster": "c", "image": "i"}
WHERE = {"project": "p", "zone": "z"}
EVAL = ["MIXTURE_OR_TASK_NAME=t", "CHECKPOINT_PATH=/c", "EVAL_OUTPUT_DIR=gs://b/e"]
EVAL = [f"--gin.{binding}" for binding in EVAL]
DIAGNOSE = ["diagnose", "--source=a=gs://b/a", "--out=gs://b/r"]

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
if "clusters" in sys.argv:
    print(os.environ.get("CLUSTERS", ""))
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
    launched = crossvqa.launch("v4-8", ["eval", "--gin_file", str(mine), *EVAL], dry_run=True)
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
    yield ["eval", "--gin_file=job.gin", "--gin.MIXTURE_OR_TASK_MODULE=sent_tasks", *EVAL]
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
        ([*DIAGNOSE, "--model=hf:b"], "hf:b needs torch"),
        ([*DIAGNOSE, "--predictions=gs://b/p", "--judge", "py:absent:f"], "the module absent"),
        (["diagnose", "--json", "with_module", "--model=classifier"], "the module absent"),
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


def test_every_command_is_either_for_a_pod_or_not():
    [commands] = (a.choices for a in vars(build_parser())["_actions"] if a.dest == "command")
    assert sorted(commands) == sorted([*POD_COMMANDS, *LOCAL_COMMANDS])
    assert not [name for name in LOCAL_COMMANDS if "--pod" in commands[name].format_help()]
    for name in POD_COMMANDS:
        switches = set(re.findall(r"(?m)^  (--\w+)  ", commands[name].format_help()))
        assert "--pod" in switches and switches <= set(preflight.SWITCHES), name


@pytest.mark.parametrize(
    ("words", "message"),
    [
        *(([name, "gs://b/r"], "has no use for a pod") for name in LOCAL_COMMANDS),
        (["python3.12", "-m", "crossvqa", "report", "r"], "has no use for a pod"),
        (["diagnos", "gs://b/r"], "did you mean diagnose"),
        (["crosvqa", "demo"], "did you mean crossvqa"),
        (["/venv/bin/crossvqa", "fly"], "must start with one of demo, run"),
        (["crossvqa"], "must start with one of"),
        (["--gin_file=a.gin"], "must start with one of"),
        (["run", "--out=gs://b/r", "--dry_run"], "needs no pod"),
        (["demo", "--process_index", "0"], "leave out --process_index"),
        (["self-check"], "4 hosts would write a runs/self-check"),
        (["diagnose", "--source=a=gs://b/a", "--model=openai:m"], "only be printed"),
        (DIAGNOSE, "--model or --predictions"),
        ([*DIAGNOSE, "--model=flux:m"], "names no model"),
        (["eval", "--gin_file=runs/eval.gin"], "set the gin macro CHECKPOINT_PATH"),
        (["prepare", "--data_dir=gs://b/d", "--gin.STEPS=1"], "unknown gin macro STEPS"),
    ],
)
def test_a_command_that_cannot_work_on_a_pod_costs_none(calls, words, message):
    with pytest.raises(InputError, match=message):
        crossvqa.launch("v4-32", words, **WHERE)
    assert not calls("gcloud")


def test_a_local_folder_is_pointed_out_though_its_name_has_no_slash(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    for name in ("photos", "diagnose"):
        (tmp_path / name).mkdir()
    words = ["diagnose", "--source", "a=photos", "--predictions=gs://b/p.json", "--out=gs://b/r"]
    crossvqa.launch("v4-8", words, **WHERE, dry_run=True)
    assert "the pod will not have this machine's photos" in caplog.messages


def test_a_misspelt_flag_costs_no_pod(cli, calls):
    with pytest.raises(SystemExit, match="2"):
        cli("launch", "--tpu_type=v4-8", "--project=p", "--zone=z", "--", *DIAGNOSE, "--modle=m")
    assert not calls("gcloud")


def test_a_diagnosis_is_started_with_its_model(calls, project, tmp_path):
    words = [*DIAGNOSE, "--model", "py:sent_by_gin:f", "--prompt", "hf:{question}"]
    (tmp_path / "gcloud.states").write_text("ACTIVE")
    crossvqa.launch("v4-8", words, **WHERE)
    assert shlex.join(["crossvqa", *words, "--pod"]) in calls("gcloud")[-1][-1]
    with tarfile.open(tmp_path / "gcloud.sent") as sent:
        assert "crossvqa-job/sent_by_gin.py" in sent.getnames()


def test_gke_restarts_only_a_job_that_was_interrupted():
    [submit] = crossvqa.launch("v5e-16", ["job"], **GKE, dry_run=True)["commands"]
    [codes] = (word.partition("=")[2] for word in submit if "--restart-on-exit-codes=" in word)
    restarted = list(map(int, codes.split(",")))
    assert {128 + signal.SIGTERM, 128 + signal.SIGKILL, 128 + signal.SIGABRT} <= set(restarted)
    assert not {1, 2} & set(restarted)
    assert restarted == sorted(restarted)  # Or Kubernetes refuses the job.


def describe_cluster(name, location, machine="ct6e-standard-4t"):
    pools = [{"config": {"machineType": one}} for one in ("n2-standard-8", machine)]
    return {"name": name, "location": location, "nodePools": pools}


@pytest.mark.parametrize(
    ("clusters", "zone", "location", "chips"),
    [
        ([("d", "us-west1"), ("c", "us-east5")], None, "us-east5", 4),
        ([("c", "us-west1"), ("c", "us-east5")], "us-east5-b", "us-east5", 4),
        ([("c", "us-east5-b", "ct6e-standard-8t")], "us-east5-b", "us-east5-b", 8),
        (None, "us-east5-b", "us-east5", 4),  # The account may not list clusters.
    ],
)
def test_a_gke_job_goes_where_the_cluster_is_and_asks_for_its_machines(
    calls, monkeypatch, clusters, zone, location, chips
):
    if clusters:
        monkeypatch.setenv("CLUSTERS", json.dumps([describe_cluster(*one) for one in clusters]))
    words = ["prepare", "--data_dir=gs://b/d"]
    launched = crossvqa.launch("v6e-8", words, **GKE, project="p", zone=zone)
    flags = {f"--location={location}", f"--compute-type=ct6e-standard-{chips}t", "--topology=2x4"}
    assert flags <= set(calls("gcluster")[0]) and launched["plan"]["hosts"] == 8 // chips


@pytest.mark.parametrize(("names", "message"), [("d", "no cluster c"), ("cc", "choose with")])
def test_a_cluster_that_is_not_one_is_refused(calls, monkeypatch, names, message):
    clusters = [describe_cluster(name, f"us-east{n}") for n, name in enumerate(names)]
    monkeypatch.setenv("CLUSTERS", json.dumps(clusters))
    with pytest.raises(InputError, match=message):
        crossvqa.launch("v6e-8", ["job"], **GKE, project="p")


def run_with_program(script, folder, name, text):
    """Runs a host's script, with a shell script in place of one of its programs."""
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)
    done = subprocess.run(["bash", "-c", script], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode()


@pytest.mark.parametrize("named", ["", "/their/folder"])
def test_compiled_programs_are_kept_in_the_bucket(calls, tmp_path, monkeypatch, named):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", named)
    words = ["eval", "--gin_file=runs/eval.gin", *EVAL]
    [submit] = crossvqa.launch("v5e-16", words, **GKE, dry_run=True)["commands"]
    script = submit[-1].replace("$$", "$")
    folder = run_with_program(script, tmp_path, "crossvqa", "echo $JAX_COMPILATION_CACHE_DIR")
    assert folder.strip() == (named or "gs://b/crossvqa-compiled")


@pytest.fixture
def hub(monkeypatch):
    """A hub on which `org/open` is open and `org/gated` takes `hf_right`. It has no settings."""
    tokens = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            tokens.append(token := self.headers["Authorization"])
            name = self.path.partition("/resolve/")[0]
            is_open = name == "/org/open" or (name, token) == ("/org/gated", "Bearer hf_right")
            self.send_response(200 if is_open else 401)
            self.send_header("X-Error-Code", "GatedRepo" if "gated" in name else "RepoNotFound")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def do_GET(self):
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield tokens
        server.shutdown()


@pytest.mark.parametrize("how", ["flag", "judge", "binding", "macro", "saved run"])
def test_vllm_gets_an_environment_of_its_own(calls, hub, tmp_path, how):
    run, out = ["run", "--source=a=gs://b/a", "--out=gs://b/r"], "--out=gs://b/new"
    saved = "include 'recipes/base.gin'\nGeneration.writer = \\\n  'vllm:org/open'\n"
    storage.write_text(paths.as_path(tmp_path / "run" / "config.gin"), saved)
    words = {
        "flag": [*DIAGNOSE, "--model=vllm:org/open"],
        "judge": [*DIAGNOSE, "--predictions=gs://b/p", "--judge=vllm:org/open"],
        "binding": [*run, "--gin.Generation.writer=vllm:org/open"],
        "macro": [*run, "--gin.W=vllm:org/open", "--gin.Generation.writer=%W"],
        "saved run": ["generate", str(tmp_path / "run"), "--source=a=gs://b/a", out],
    }[how]
    launched = crossvqa.launch("v6e-16", words, dry_run=True)
    assert (
        launched["plan"]["hours"] is None and "not estimated" in launched["plan"]["assumptions"][0]
    )
    uv = 'echo "$@"; for last; do :; done; [ "$4" != venv ] || mkdir -p $last/bin'
    uv += "; case $last in vllm-tpu*) touch $7/bin/vllm;; esac"
    lines = run_with_program(launched["commands"][2][-1], tmp_path, "python3", uv).splitlines()
    assert lines[-2].endswith("--python 3.12 crossvqa-vllm") and lines[-1].endswith("==0.32.0")
    [program] = (tmp_path / "crossvqa-venv" / "bin").iterdir()
    assert program.resolve(strict=True) == tmp_path / "crossvqa-vllm" / "bin" / "vllm"
    assert "export JAX_PLATFORMS=cpu && " in launched["commands"][3][-1]


def test_vllm_is_refused_beside_a_saved_runs_generator(tmp_path):
    (tmp_path / "config.gin").write_text("include 'recipes/base.gin'\n")
    with pytest.raises(InputError, match="the trained generator needs them too"):
        crossvqa.launch("v6e-8", ["generate", str(tmp_path), "--checker=vllm:a/b"], dry_run=True)


def test_only_a_job_that_asks_vllm_gets_it(hub, caplog):
    overridden = ["--gin.Generation.writer=vllm:org/open", "--writer=openai:m"]
    launched = crossvqa.launch("v4-8", ["run", "--out=gs://b/r", *overridden], dry_run=True)
    assert "vllm-tpu" not in str(launched["commands"])
    crossvqa.launch("v6e-8", [*DIAGNOSE, "--model=vllm:org/open"], **GKE, dry_run=True)
    assert "--build-arg VLLM=yes" in caplog.text
    dockerfile = (Path(__file__).parents[2] / "tools" / "Dockerfile").read_text()
    assert "ARG VLLM=" in dockerfile and submitting.VLLM in dockerfile


@pytest.mark.parametrize(
    ("tpu_type", "words", "message"),
    [
        ("v4-8", [*DIAGNOSE, "--model=vllm:org/open"], "needs v5e, v5p, v6e or tpu7x"),
        ("v3-8", ["study", "fidelity", "r", "--model", "a", "vllm:org/open"], "needs v5e"),
        ("v6e-8", ["run", "--checker=vllm:org/open"], "training needs them too"),
        ("v6e-8", ["diagnose", "r", "--model=mine", "--judge=vllm:org/open"], "mine needs them"),
        ("v6e-8", ["run", "--writer=vllm:org/open", "--checker=flax:a/b"], "flax:a/b needs"),
        ("v6e-8", [*DIAGNOSE, "--model=vllm:org/gated"], "is gated.*hf_token_file"),
        ("v6e-8", [*DIAGNOSE, "--model=vllm:org/opne"], "no such model"),
    ],
)
def test_a_model_that_the_hosts_cannot_serve_costs_no_pod(
    calls, hub, monkeypatch, tpu_type, words, message
):
    monkeypatch.setenv("HF_TOKEN", "hf_right")  # The hosts will not have it.
    with pytest.raises(InputError, match=message):
        crossvqa.launch(tpu_type, words, **WHERE)
    assert not calls("gcloud")


def test_a_token_reaches_the_job_only_through_the_bucket(calls, hub, bucket, tmp_path, caplog):
    def launch(file):
        words = [*DIAGNOSE, "--model=vllm:org/gated"]
        return crossvqa.launch("v6e-8", words, **GKE, **WHERE, hf_token_file=file)

    caplog.set_level("INFO", "crossvqa")
    for name in ("right", "wrong"):
        paths.as_path(f"{bucket}/{name}").write_text(f"hf_{name}\n")
    refused = {"hf_right": "takes the gs:// URL", f"{bucket}/wrong": "does not open it"}
    for file, message in (refused | {f"{bucket}/none": "no such file"}).items():
        with pytest.raises(InputError, match=message) as refusal:
            launch(file)
        assert not re.search("hf_(right|wrong)", str(refusal.value)) and not calls("gcluster")
    launched = launch(f"{bucket}/right")
    assert hub[-1] == "Bearer hf_right"
    assert "hf_right" not in str([launched, calls("gcluster"), calls("gcloud"), caplog.text])
    (tmp_path / "python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (tmp_path / "python").chmod(0o755)
    script = calls("gcluster")[0][-1].replace("$$", "$")
    assert run_with_program(script, tmp_path, "crossvqa", 'echo "$HF_TOKEN"') == "hf_right\n"
