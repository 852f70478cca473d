"""The commands of Google's tools that start a job: gcloud's queued resources, and GKE's."""

import dataclasses
import logging
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crossvqa.errors import InputError
from crossvqa.pods import bundle
from crossvqa.training.hardware import Slice

_POLL_SECONDS = 30
# A queued resource in these states holds no slice, and never will again.
_ENDED = ("SUSPENDED", "FAILED")
_GKE_RESTARTS = 20
# In each host's home folder.
_VENV, _LOCK, _LOG = "crossvqa-venv", "crossvqa-job.lock", "crossvqa-job.log"

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Target:
    name: str
    pod: Slice
    project: str
    zone: str

    @classmethod
    def completed(
        cls, name: str, pod: Slice, project: str | None, zone: str | None, dry_run: bool
    ) -> "Target":
        def default(flag: str, setting: str) -> str:
            if dry_run:
                return flag.upper()
            if not (value := _ask(["gcloud", "config", "get", setting])):
                raise InputError(f"pass --{flag}, or run `gcloud config set {setting} VALUE`")
            return value

        project = project or default("project", "project")
        return cls(name, pod, project, zone or default("zone", "compute/zone"))

    def gcloud(self, group: str, verb: str, *arguments: str) -> list[str]:
        where = [f"--project={self.project}", f"--zone={self.zone}"]
        return ["gcloud", "compute", "tpus", group, verb, *arguments, *where]

    def ssh(self, script: str, worker: str = "all") -> list[str]:
        return [*self.gcloud("tpu-vm", "ssh", self.name, f"--worker={worker}"), "--command", script]


def on_queued_resource(
    target: Target, setup: str, words: Sequence[str], runtime: str, spot: bool, dry_run: bool
) -> dict[str, Any]:
    """Gets a slice unless it is there, installs this package on its hosts, and starts the job.

    Args:
        setup: Shell text to run before the `words`.
    """
    name, uv = target.name, "python3 -m uv --quiet"
    kind = [f"--accelerator-type={target.pod.name}", f"--runtime-version={runtime}"]
    create = target.gcloud("queued-resources", "create", name, f"--node-id={name}", *kind)
    create += ["--spot"] * spot
    delete = target.gcloud("queued-resources", "delete", name, "--force", "--quiet")
    install = (
        f"flock -n {_LOCK} true || {{ echo 'A job is running here already.'; exit 1; }}; "
        f"python3 -m pip install --quiet --user uv && "
        f"{uv} venv --seed --allow-existing --python {bundle.PYTHON} {_VENV} && "
        f"{uv} pip install --python {_VENV} --compile-bytecode --reinstall-package crossvqa "
        f"./{bundle.NAME}"
    )
    start = (
        f". {_VENV}/bin/activate && {setup}"
        f"{{ nohup flock -n {_LOCK} {shlex.join(words)} >> {_LOG} 2>&1 < /dev/null & }}"
    )
    copy = target.gcloud("tpu-vm", "scp", bundle.NAME, f"{name}:", "--worker=all")
    commands = [create, copy, target.ssh(install), target.ssh(start)]
    if not dry_run:
        with tempfile.TemporaryDirectory() as folder:
            bundle.write(Path(folder))
            _acquire(target, create, delete)
            for command in commands[1:]:
                _run(command, folder)
    later = {"follow it": target.ssh(f"tail -f {_LOG}", "0"), "stop paying for the slice": delete}
    return {"commands": commands, "next": later}


def on_gke(
    target: Target, setup: str, words: Sequence[str], cluster: str, image: str, dry_run: bool
) -> dict[str, Any]:
    """Submits a job that the cluster starts again when its nodes are taken away."""
    pod, name = target.pod, target.name
    where = [f"--cluster={cluster}", f"--project={target.project}", f"--location={target.zone}"]
    # `exec` lets SIGTERM reach the job. Kubernetes expands $(NAME), and turns $$ back into $.
    script = f"{setup}exec {shlex.join(words)}".replace("$", "$$")
    submit = [
        *("gcluster", "job", "submit", f"--name={name}", *where, f"--image={image}"),
        f"--compute-type={pod.chip.machine}-{pod.num_chips // pod.num_hosts}t",
        *(f"--topology={pod.topology}", f"--restarts={_GKE_RESTARTS}", "--grace-period=2m"),
        *("--command", script),
    ]
    if not dry_run:
        _run(submit)
    later = {"follow it": "logs", "cancel it": "cancel"}
    return {
        "commands": [submit],
        "next": {aim: ["gcluster", "job", verb, name, *where] for aim, verb in later.items()},
    }


def _acquire(target: Target, create: list[str], delete: list[str]) -> None:
    describe = target.gcloud("queued-resources", "describe", target.name)
    describe.append("--format=value(state.state)")
    is_new, state = False, _ask(describe)
    while state != "ACTIVE":
        if is_new and state in (*_ENDED, ""):
            raise InputError(
                f"{target.name} is {state or 'gone'}; see `{shlex.join(describe[:-1])}`"
            )
        if state in (*_ENDED, ""):
            for command in [delete, create] if state else [create]:
                _run(command)
            is_new = True
        else:
            _log.info("%s is %s", target.name, state)
            time.sleep(_POLL_SECONDS)
        state = _ask(describe)


def _ask(command: list[str]) -> str:
    """What a command prints, which is nothing if it fails."""
    return _call(command, capture_output=True, text=True).stdout.strip()


def _run(command: list[str], folder: str | None = None) -> None:
    _log.info("Running %s", shlex.join(command[:6]))
    if status := _call(command, cwd=folder, stdout=sys.__stderr__).returncode:
        raise InputError(f"`{shlex.join(command[:6])}` failed with status {status}")


def _call(command: list[str], **options: Any) -> "subprocess.CompletedProcess[Any]":
    try:
        return subprocess.run(command, check=False, **options)
    except FileNotFoundError as error:
        raise InputError(f"{command[0]} is not installed; --dry_run shows its commands") from error
