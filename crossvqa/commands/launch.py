"""`launch`: plans a command, then starts it on a pod."""

import re
import secrets
from collections.abc import Sequence

from crossvqa.commands import result_types
from crossvqa.errors import InputError, spell_argument
from crossvqa.pods import submitting
from crossvqa.pods.submitting import Job, Target
from crossvqa.training.hardware import Slice

_POD_COMMANDS = "demo run prepare train eval infer generate study self-check".split()
_OUR_NAMES = ((), ("crossvqa",), ("python", "-m", "crossvqa"), ("python3", "-m", "crossvqa"))


def launch(
    tpu_type: str,
    command: Sequence[str],
    *,
    name: str | None = None,
    project: str | None = None,
    zone: str | None = None,
    spot: bool = False,
    runtime_version: str | None = None,
    cluster: str | None = None,
    image: str | None = None,
    service_account: str | None = None,
    dry_run: bool = False,
) -> result_types.Launch:
    """Starts a command on every host of a TPU slice, and returns while it runs.

    Args:
        tpu_type: As gcloud spells it, such as `v4-32`.
        command: One of ours, such as `["train", ...]`, which is planned first; or any other.
        name: Of the queued resource or the GKE job. By default `crossvqa-` and the type, and on
            GKE a random ending.
        project, zone: By default gcloud's own, or placeholders in a dry run.
        spot: Asks for a slice that is cheaper and may be taken away.
        runtime_version: The TPU VM's software, if not the usual one for the type.
        cluster, image: Submit to this GKE cluster, in this image, and not as a queued resource.
        service_account: The job acts as this one: on GKE a Kubernetes account's name, and
            otherwise a Google account's address.
        dry_run: Starts nothing.

    Returns:
        `plan`, if the command trains or has a `flax:` model; `commands`, which start it; and
        `next`, from a purpose to a command for later. Each command is a list of arguments.
    """
    pod = Slice.from_name(tpu_type)
    if not name:
        name = f"crossvqa-{pod.name}"  # A slice is reused by its name.
        if cluster:  # GKE refuses the name of any job that it still remembers.
            name += f"-{secrets.token_hex(3)[:5]}"
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,26}[a-z0-9])?", name):
        raise InputError(f"{name!r} cannot name a job: use up to 28 small letters, digits and -")
    if not command:
        raise InputError("give the command to start, after --")
    for_gke = f"{spell_argument('cluster')} and {spell_argument('image')}"
    if bool(cluster) != bool(image):
        raise InputError(f"GKE needs both {for_gke}")
    if cluster and (spot or runtime_version or not pod.chip.machine):
        raise InputError(
            f"GKE takes v4 or later, and neither {spell_argument('spot')} nor "
            f"{spell_argument('runtime_version')}"
        )
    runtime_version = runtime_version or pod.chip.runtime
    if not (cluster or runtime_version):
        raise InputError(f"{pod.name} is not offered as a queued resource; give {for_gke}")
    job, planned = Job(list(command)), None
    if ours := find_own_arguments(command):
        from crossvqa.pods.preflight import check_job  # Other commands have no need of TensorFlow.

        job, planned = check_job(ours, pod, has_own_image=bool(image), dry_run=dry_run)
    target = Target.from_arguments(name, pod, project, zone, service_account, dry_run)
    if cluster and image:
        steps = submitting.start_on_gke(target, job, cluster, image, dry_run)
    else:
        steps = submitting.start_on_queued_resource(
            target, job, str(runtime_version), spot, dry_run
        )
    return {"plan": planned, "commands": steps["commands"], "next": steps["next"]}


def find_own_arguments(command: Sequence[str]) -> list[str] | None:
    """Returns what follows `crossvqa`, if this is one of our commands for a pod."""
    for program in _OUR_NAMES:
        start, rest = tuple(command[: len(program)]), list(command[len(program) :])
        if start == program and rest and rest[0] in _POD_COMMANDS:
            return rest
    return None
