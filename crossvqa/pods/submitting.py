"""The commands of Google's tools that start a job: gcloud's queued resources, and GKE's."""

import base64
import contextlib
import dataclasses
import logging
import shlex
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crossvqa.errors import InputError, list_some
from crossvqa.pods import bundle, programs, ssh_key
from crossvqa.pods.needs import Needs
from crossvqa.training.hardware import Slice

GIN_FILE = "crossvqa-job.gin"

_POLL_SECONDS = 30
# A queued resource in these states holds no slice, and never will again.
_ENDED = ("SUSPENDED", "FAILED")
_GKE_RESTARTS = 20
# A GKE job's modules travel in its command, and Linux takes no argument over 128 KiB.
_MAX_INLINE_BYTES = 2**16
# In each host's home folder.
_VENV, _LOCK, _LOG = "crossvqa-venv", "crossvqa-job.lock", "crossvqa-job.log"

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    """What to run on each host, the text of any `GIN_FILE` that it names, and what it imports."""

    words: list[str]
    gin_text: str | None = None
    needs: Needs = dataclasses.field(default_factory=Needs)

    @property
    def setup(self) -> str:
        """Shell text to run before the words."""
        return f"printf %s {shlex.quote(self.gin_text)} > {GIN_FILE} && " if self.gin_text else ""


@dataclasses.dataclass(frozen=True)
class Target:
    name: str
    pod: Slice
    project: str
    zone: str
    account_flags: list[str]

    @classmethod
    def completed(
        cls,
        name: str,
        pod: Slice,
        project: str | None,
        zone: str | None,
        account: str | None,
        dry_run: bool,
    ) -> "Target":
        def default(flag: str, setting: str) -> str:
            if dry_run:
                return flag.upper()
            if not (value := programs.ask(["gcloud", "config", "get", setting])):
                raise InputError(f"pass --{flag}, or run `gcloud config set {setting} VALUE`")
            return value

        project = project or default("project", "project")
        flags = [f"--service-account={account}"] if account else []
        return cls(name, pod, project, zone or default("zone", "compute/zone"), flags)

    def gcloud(self, group: str, verb: str, *arguments: str) -> list[str]:
        where = [f"--project={self.project}", f"--zone={self.zone}"]
        return ["gcloud", "compute", "tpus", group, verb, *arguments, *where]

    def ssh(self, script: str, worker: str = "all") -> list[str]:
        return [*self.gcloud("tpu-vm", "ssh", self.name, f"--worker={worker}"), "--command", script]


def on_queued_resource(
    target: Target, job: Job, runtime: str, spot: bool, dry_run: bool
) -> dict[str, Any]:
    """Gets a slice unless it is there, installs this package on its hosts, and starts the job."""
    name, uv = target.name, "python3 -m uv --quiet"
    kind = [f"--accelerator-type={target.pod.name}", f"--runtime-version={runtime}"]
    create = target.gcloud("queued-resources", "create", name, f"--node-id={name}", *kind)
    create += ["--spot"] * spot + target.account_flags
    delete = target.gcloud("queued-resources", "delete", name, "--force", "--quiet")
    install = (
        f"flock -n {_LOCK} true || {{ echo 'A job is running here already.'; exit 1; }}; "
        f"python3 -m pip install --quiet --user uv && "
        f"{uv} venv --seed --allow-existing --python {bundle.PYTHON} {_VENV} && "
        f"{uv} pip install --python {_VENV} --compile-bytecode --reinstall-package crossvqa "
        f"./{bundle.NAME}"
    )
    start = (
        f". {_VENV}/bin/activate && {job.setup}"
        f"{{ nohup flock -n {_LOCK} {shlex.join(job.words)} >> {_LOG} 2>&1 < /dev/null & }}"
    )
    copy = target.gcloud("tpu-vm", "scp", bundle.NAME, f"{name}:", "--worker=all")
    commands = [create, copy, target.ssh(install), target.ssh(start)]
    with tempfile.TemporaryDirectory() as folder:
        bundle.write(Path(folder), job.needs)
        agent = ssh_key.in_an_agent if target.pod.num_hosts > 1 else contextlib.nullcontext
        if not dry_run:
            with agent() as environment, _saying_how_to_stop(delete):
                _acquire(target, create, delete)
                for command in commands[1:]:
                    programs.run(command, cwd=folder, env=environment)
    later = {"follow it": target.ssh(f"tail -f {_LOG}", "0"), "stop paying for the slice": delete}
    return {"commands": commands, "next": later}


def on_gke(target: Target, job: Job, cluster: str, image: str, dry_run: bool) -> dict[str, Any]:
    """Submits a job that the cluster starts again when its nodes are taken away."""
    pod, name = target.pod, target.name
    where = [f"--cluster={cluster}", f"--project={target.project}", f"--location={target.zone}"]
    # `exec` lets SIGTERM reach the job. Kubernetes expands $(NAME), and turns $$ back into $.
    script = f"{_inline(job.needs)}{job.setup}exec {shlex.join(job.words)}".replace("$", "$$")
    if not target.account_flags and any("gs://" in word for word in job.words):
        _log.warning(
            "without --service_account the job has the cluster's default one, which can seldom "
            "write a bucket. Cluster Toolkit's blueprints make workload-identity-k8s-sa"
        )
    submit = [
        *("gcluster", "job", "submit", f"--name={name}", *where, f"--image={image}"),
        f"--compute-type={pod.chip.machine}-{pod.num_chips // pod.num_hosts}t",
        *(f"--topology={pod.topology}", f"--restarts={_GKE_RESTARTS}", "--grace-period=2m"),
        *target.account_flags,
        # Or a TPU7x host would run the job twice, in two containers.
        *["--gke-disable-parallel-containers"] * (pod.chip.devices > 1),
        *("--command", script),
    ]
    if not dry_run:
        programs.run(submit)
    later = {"follow it": "logs", "cancel it": "cancel"}
    return {
        "commands": [submit],
        "next": {aim: ["gcluster", "job", verb, name, *where] for aim, verb in later.items()},
    }


def _inline(needs: Needs) -> str:
    """Shell text that unpacks the user's modules. Any that the image has come first on the path."""
    own = {name.lower() for name in bundle.own_requirements()}
    expected = [*needs.missing, *(name for name in needs.versions if name.lower() not in own)]
    archive = b""
    with contextlib.suppress(InputError):  # They are too large to send.
        archive = bundle.of_sources(needs.sources) if needs.sources else b""
    if not 0 < len(archive) <= _MAX_INLINE_BYTES:
        archive, expected = b"", [*expected, *(source.stem for source in needs.sources)]
    if expected:
        _log.warning("the image must have %s", list_some(expected, 20))
    return f"echo {base64.b64encode(archive).decode()} | base64 -d | tar xz && " * bool(archive)


@contextlib.contextmanager
def _saying_how_to_stop(delete: list[str]) -> Iterator[None]:
    """Said first too, since a launch may be killed while it waits in the queue."""
    _log.info("%s", advice := f"The slice costs money until you run: {shlex.join(delete)}")
    try:
        yield
    except InputError as error:
        raise InputError(f"{error}\n{advice}") from error
    except BaseException:
        _log.warning("%s", advice)
        raise


def _acquire(target: Target, create: list[str], delete: list[str]) -> None:
    describe = target.gcloud("queued-resources", "describe", target.name)
    describe.append("--format=value(state.state)")
    is_new, state = False, programs.ask(describe)
    while state != "ACTIVE":
        if is_new and state in (*_ENDED, ""):
            raise InputError(
                f"{target.name} is {state or 'gone'}; see `{shlex.join(describe[:-1])}`"
            )
        if state in (*_ENDED, ""):
            for command in [delete, create] if state else [create]:
                programs.run(command)
            is_new = True
        else:
            _log.info("%s is %s", target.name, state)
            time.sleep(_POLL_SECONDS)
        state = programs.ask(describe)
