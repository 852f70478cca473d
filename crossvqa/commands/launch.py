"""`launch`: plans a command, then starts it on a pod."""

import re
import secrets
from collections.abc import Sequence

from crossvqa.commands import result_types
from crossvqa.errors import InputError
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
    pod = Slice.named(tpu_type)
    # A slice is reused by its name. GKE refuses the name of any job that it still remembers.
    name = name or f"crossvqa-{pod.name}" + f"-{secrets.token_hex(3)[:5]}" * bool(cluster)
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,26}[a-z0-9])?", name):
        raise InputError(f"{name!r} cannot name a job: use up to 28 small letters, digits and -")
    if not command:
        raise InputError("give the command to start, after --")
    if bool(cluster) != bool(image):
        raise InputError("GKE needs both --cluster and --image")
    if cluster and (spot or runtime_version or not pod.chip.machine):
        raise InputError("GKE takes v4 or later, and neither --spot nor --runtime_version")
    if not (cluster or (runtime_version := runtime_version or pod.chip.runtime)):
        raise InputError(
            f"{pod.name} is not offered as a queued resource; give --cluster and --image"
        )
    job, planned = Job(list(command)), None
    if ours := own_arguments(command):
        from crossvqa.pods.job import checked  # Other commands have no need of TensorFlow.

        job, planned = checked(ours, pod, bool(image), dry_run)
    target = Target.completed(name, pod, project, zone, service_account, dry_run)
    if cluster and image:
        steps = submitting.on_gke(target, job, cluster, image, dry_run)
    else:
        steps = submitting.on_queued_resource(target, job, str(runtime_version), spot, dry_run)
    return {"plan": planned, "commands": steps["commands"], "next": steps["next"]}


def own_arguments(command: Sequence[str]) -> list[str] | None:
    """What follows `crossvqa`, if this is one of our commands for a pod."""
    rests = (list(command[len(p) :]) for p in _OUR_NAMES if tuple(command[: len(p)]) == p)
    return next((rest for rest in rests if rest and rest[0] in _POD_COMMANDS), None)
