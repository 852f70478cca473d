"""Starts a job with Google's tools: gcloud's queued resources, or gcluster for GKE.

It writes their command lines, so the flags here are theirs and not ours.
"""

import base64
import contextlib
import dataclasses
import json
import logging
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from crossvqa.errors import InputError, list_some, spell_argument
from crossvqa.pods import bundle
from crossvqa.pods.bundle import Needs
from crossvqa.training.hardware import Slice

GIN_FILE = "crossvqa-job.gin"
# tools/Dockerfile has the same. Its only wheel is for Python 3.12.
VLLM, _VLLM_PYTHON = "vllm-tpu==0.32.0", "3.12"

_POLL_SECONDS = 30
# A queued resource in these states holds no slice, and never will again.
_ENDED = ("SUSPENDED", "FAILED")
_GKE_RESTARTS = 20
# The statuses after which GKE starts a job again: JAX's abort when another host is lost, SIGKILL,
# that abort in a container's first process, and SIGTERM. Any other, such as 1 or 2, ends the job.
_INTERRUPTED = (134, 137, 139, 143)
# A GKE job's modules travel in its command, and Linux takes no argument over 128 KiB.
_MAX_INLINE_BYTES = 2**16
# In each host's home folder.
_VENV, _LOCK, _LOG = "crossvqa-venv", "crossvqa-job.lock", "crossvqa-job.log"
_VLLM_VENV = "crossvqa-vllm"
_PRINT_FILE = (
    "import sys; from crossvqa.runtime import paths; "
    "print(paths.read_text(paths.as_path(sys.argv[1])).strip())"
)

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    """What to run on each host.

    Attributes:
        gin_text: That of any `GIN_FILE` that the words name.
        needs: What it imports.
        compiled: The folder in which the hosts keep JAX's compiled programs.
        downloads: The models that it takes from the hub.
        token_file: A bucket's file, which each host reads into HF_TOKEN.
    """

    words: list[str]
    gin_text: str | None = None
    needs: Needs = dataclasses.field(default_factory=Needs)
    needs_vllm: bool = False
    compiled: str | None = None
    downloads: Sequence[str] = ()
    token_file: str | None = None

    @property
    def setup(self) -> str:
        """Shell text to run before the words."""
        steps = []
        if self.gin_text:
            steps.append(f"printf %s {shlex.quote(self.gin_text)} > {GIN_FILE}")
        if self.compiled:  # A folder that the host or the image already names stays.
            name = "JAX_COMPILATION_CACHE_DIR"
            steps.append(f'{{ [ -n "${name}" ] || export {name}={shlex.quote(self.compiled)}; }}')
        if self.needs_vllm:  # Joining the other hosts would open the chips before the server can.
            steps.append("export JAX_PLATFORMS=cpu")
        if self.token_file:
            read = shlex.join(["python", "-c", _PRINT_FILE, self.token_file])
            steps += [f"HF_TOKEN=$({read})", "export HF_TOKEN"]
        return "".join(f"{step} && " for step in steps)


@dataclasses.dataclass(frozen=True)
class Target:
    """Where a job runs, and as whom. On GKE, `zone` is the cluster's region or zone."""

    name: str
    pod: Slice
    project: str
    zone: str
    account_flags: list[str]

    @classmethod
    def from_arguments(
        cls,
        name: str,
        pod: Slice,
        project: str | None,
        zone: str | None,
        account: str | None,
        cluster: str | None,
        dry_run: bool,
    ) -> "Target":
        """Asks gcloud for what is not given. A dry run asks nothing, and has placeholders."""

        def get_default(argument: str, setting: str) -> str:
            if dry_run:
                return argument.upper()
            if not (value := _ask(["gcloud", "config", "get", setting])):
                raise InputError(
                    f"pass {spell_argument(argument)}, or run `gcloud config set {setting} VALUE`"
                )
            return value

        project = project or get_default("project", "project")
        flags = [f"--service-account={account}"] if account else []
        if not cluster:
            return cls(name, pod, project, zone or get_default("zone", "compute/zone"), flags)
        found = {} if dry_run else _find_cluster(cluster, project, zone)
        # Without word from the cluster, it is taken to be as Cluster Toolkit makes it: regional.
        location = found.get("location") or _get_region(zone or "")
        if not location:
            location = "REGION" if dry_run else _get_region(get_default("zone", "compute/zone"))
        machines = {pool["config"]["machineType"] for pool in found.get("nodePools", ())}
        return cls(name, _choose_hosts(pod, machines), project, location, flags)

    def spell_gcloud(self, group: str, verb: str, *arguments: str) -> list[str]:
        where = [f"--project={self.project}", f"--zone={self.zone}"]
        return ["gcloud", "compute", "tpus", group, verb, *arguments, *where]

    def spell_ssh(self, script: str, worker: str = "all") -> list[str]:
        return [
            *self.spell_gcloud("tpu-vm", "ssh", self.name, f"--worker={worker}"),
            "--command",
            script,
        ]


def start_on_queued_resource(
    target: Target, job: Job, runtime: str, spot: bool, dry_run: bool
) -> dict[str, Any]:
    """Gets a slice unless it is there, installs this package on its hosts, and starts the job."""
    name, uv = target.name, "python3 -m uv --quiet"
    create = target.spell_gcloud(
        "queued-resources",
        "create",
        name,
        f"--node-id={name}",
        f"--accelerator-type={target.pod.name}",
        f"--runtime-version={runtime}",
    )
    if spot:
        create.append("--spot")
    create += target.account_flags
    delete = target.spell_gcloud("queued-resources", "delete", name, "--force", "--quiet")
    install = (
        f"flock -n {_LOCK} true || {{ echo 'A job is running here already.'; exit 1; }}; "
        f"python3 -m pip install --quiet --user uv && "
        f"{uv} venv --seed --allow-existing --python {bundle.PYTHON} {_VENV} && "
        f"{uv} pip install --python {_VENV} --compile-bytecode --reinstall-package crossvqa "
        f"./{bundle.NAME}"
    )
    if job.needs_vllm:  # It pins a JAX of its own, so the job's environment gets only its program.
        install += (
            f" && {uv} venv --allow-existing --python {_VLLM_PYTHON} {_VLLM_VENV} && "
            f"{uv} pip install --python {_VLLM_VENV} --compile-bytecode {VLLM} && "
            f"ln -sf ../../{_VLLM_VENV}/bin/vllm {_VENV}/bin/vllm"
        )
    start = (
        f". {_VENV}/bin/activate && {job.setup}"
        f"{{ nohup flock -n {_LOCK} {shlex.join(job.words)} >> {_LOG} 2>&1 < /dev/null & }}"
    )
    copy = target.spell_gcloud("tpu-vm", "scp", bundle.NAME, f"{name}:", "--worker=all")
    commands = [create, copy, target.spell_ssh(install), target.spell_ssh(start)]
    with tempfile.TemporaryDirectory() as folder:
        bundle.write(Path(folder), job.needs)
        agent = _use_ssh_agent if target.pod.num_hosts > 1 else contextlib.nullcontext
        if not dry_run:
            with agent() as environment, _say_how_to_stop(delete):
                _acquire(target, create, delete)
                for command in commands[1:]:
                    _run(command, cwd=folder, env=environment)
    later = {
        "follow it": target.spell_ssh(f"tail -f {_LOG}", "0"),
        "stop paying for the slice": delete,
    }
    return {"commands": commands, "next": later}


def start_on_gke(
    target: Target, job: Job, cluster: str, image: str, dry_run: bool
) -> dict[str, Any]:
    """Submits a job that the cluster starts again when its nodes are taken away."""
    pod, name = target.pod, target.name
    where = [f"--cluster={cluster}", f"--project={target.project}", f"--location={target.zone}"]
    # `exec` lets SIGTERM reach the job. Kubernetes expands $(NAME), and turns $$ back into $.
    script = f"{_inline(job.needs)}{job.setup}exec {shlex.join(job.words)}".replace("$", "$$")
    if not target.account_flags and any("gs://" in word for word in job.words):
        _log.warning(
            "without %s the job has the cluster's default one, which can seldom write a bucket. "
            "Cluster Toolkit's blueprints make workload-identity-k8s-sa",
            spell_argument("service_account"),
        )
    if job.needs_vllm:
        _log.warning("the image must have vLLM: build it with --build-arg VLLM=yes")
    submit = ["gcluster", "job", "submit", f"--name={name}", *where, f"--image={image}"]
    submit += [
        f"--compute-type={pod.chip.machine}-{pod.host_chips}t",
        f"--topology={pod.topology}",
        f"--restarts={_GKE_RESTARTS}",
        f"--restart-on-exit-codes={','.join(map(str, _INTERRUPTED))}",
        "--grace-period=2m",
        *target.account_flags,
    ]
    if pod.chip.devices > 1:  # Or a TPU7x host would run the job twice, in two containers.
        submit.append("--gke-disable-parallel-containers")
    submit += ["--command", script]
    if not dry_run:
        _run(submit)
    later = {"follow it": "logs", "cancel it": "cancel"}
    return {
        "commands": [submit],
        "next": {aim: ["gcluster", "job", verb, name, *where] for aim, verb in later.items()},
    }


def _find_cluster(cluster: str, project: str, zone: str | None) -> dict[str, Any]:
    """Returns gcloud's description of the cluster, or nothing if it may not list them."""
    command = ["gcloud", "container", "clusters", "list", f"--project={project}", "--format=json"]
    if not (listing := _ask(command)):
        return {}
    found = [one for one in json.loads(listing) if one["name"] == cluster]
    if zone:
        found = [one for one in found if one["location"] in (zone, _get_region(zone))]
    if not found:
        raise InputError(f"{project} has no cluster {cluster}" + (f" in {zone}" if zone else ""))
    if len(found) > 1:
        places = list_some(one["location"] for one in found)
        raise InputError(f"{places} each have a {cluster}; choose with {spell_argument('zone')}")
    return found[0]


def _get_region(location: str) -> str:
    return re.sub(r"(?<=\d)-[a-z0-9]+$", "", location)


def _choose_hosts(pod: Slice, machines: set[str]) -> Slice:
    """Eight chips are one host or two, as the cluster has them. The v6e blueprints make two."""
    if pod.host_chips != 8 or f"{pod.chip.machine}-8t" in machines:
        return pod
    return dataclasses.replace(pod, host_chips=4) if pod.generation == "v6e" else pod


def _inline(needs: Needs) -> str:
    """Returns shell text that unpacks the user's modules. The image's come first on the path."""
    own = {name.lower() for name in bundle.pin_requirements()}
    expected = [*needs.missing, *(name for name in needs.versions if name.lower() not in own)]
    archive = b""
    with contextlib.suppress(InputError):  # They are too large to send.
        archive = bundle.pack_sources(needs.sources) if needs.sources else b""
    if not 0 < len(archive) <= _MAX_INLINE_BYTES:
        archive, expected = b"", [*expected, *(source.stem for source in needs.sources)]
    if expected:
        _log.warning("the image must have %s", list_some(expected, 20))
    if not archive:
        return ""
    return f"echo {base64.b64encode(archive).decode()} | base64 -d | tar xz && "


@contextlib.contextmanager
def _say_how_to_stop(delete: list[str]) -> Iterator[None]:
    """Says so on any failure, and first too, since a launch may be killed in the queue."""
    _log.info("%s", advice := f"The slice costs money until you run: {shlex.join(delete)}")
    try:
        yield
    except InputError as error:
        raise InputError(f"{error}\n{advice}") from error
    except BaseException:
        _log.warning("%s", advice)
        raise


def _acquire(target: Target, create: list[str], delete: list[str]) -> None:
    """Asks for the slice unless it is there or on its way, and waits for it."""
    describe = target.spell_gcloud("queued-resources", "describe", target.name)
    describe.append("--format=value(state.state)")
    is_new, state = False, _ask(describe)
    while state != "ACTIVE":
        if is_new and state in (*_ENDED, ""):
            raise InputError(
                f"{target.name} is {state or 'gone'}; see `{shlex.join(describe[:-1])}`"
            )
        if state in (*_ENDED, ""):
            if state:
                _run(delete)
            _run(create)
            is_new = True
        else:
            _log.info("%s is %s", target.name, state)
            time.sleep(_POLL_SECONDS)
        state = _ask(describe)


@contextlib.contextmanager
def _use_ssh_agent() -> Iterator[dict[str, str]]:
    """Yields an environment in which an ssh-agent holds gcloud's key.

    Only then does gcloud copy to several hosts at once. An agent of the user's is used, but never
    changed.
    """
    key = Path.home() / ".ssh" / "google_compute_engine"
    if not key.exists():  # gcloud would make it on first use, when the slice is already paid for.
        key.parent.mkdir(0o700, exist_ok=True)
        no_passphrase = [] if sys.stdin and sys.stdin.isatty() else ["-N", ""]
        _run(["ssh-keygen", "-q", "-t", "rsa", "-f", str(key), *no_passphrase])
    fingerprint = _ask(["ssh-keygen", "-l", "-f", str(key)]).split()[1:2]
    if set(fingerprint) & set(_ask(["ssh-add", "-l"]).split()):
        yield dict(os.environ)
        return
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"SSH_AUTH_SOCK": f"{folder}/agent"}
        start = ["ssh-agent", "-D", "-a", environment["SSH_AUTH_SOCK"]]
        with subprocess.Popen(start, stdout=subprocess.PIPE) as agent:
            try:
                assert agent.stdout
                agent.stdout.readline()  # It prints its address once it listens.
                _run(["ssh-add", str(key)], env=environment)
                yield environment
            finally:
                agent.terminate()


def _ask(command: list[str]) -> str:
    """Returns what a command prints, which is nothing if it fails."""
    return _call(command, capture_output=True, text=True).stdout.strip()


def _run(command: list[str], **options: Any) -> None:
    """Runs a command with its output on stderr. The options are those of `subprocess.run`."""
    _log.info("Running %s", shlex.join(command[:6]))
    if status := _call(command, stdout=sys.__stderr__, **options).returncode:
        raise InputError(f"`{shlex.join(command[:6])}` failed with status {status}")


def _call(command: list[str], **options: Any) -> "subprocess.CompletedProcess[Any]":
    try:
        return subprocess.run(command, check=False, **options)
    except FileNotFoundError as error:
        dry_run = spell_argument("dry_run", True)
        raise InputError(f"{command[0]} is not installed; {dry_run} shows its commands") from error
