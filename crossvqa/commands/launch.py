"""`launch`: plans a command, then starts it on a pod."""

import dataclasses
import difflib
import os
import re
import secrets
import shutil
from collections.abc import Sequence

from crossvqa.commands import result_types
from crossvqa.errors import InputError, list_some, spell_argument
from crossvqa.pods import access, submitting
from crossvqa.pods.submitting import Job, Target
from crossvqa.training.hardware import Slice

# Each of our commands is in one of these. The hosts share the work of only the first.
POD_COMMANDS = "demo run prepare train eval infer generate diagnose study self-check".split()
LOCAL_COMMANDS = "review report export polarize plan launch inspect score score-text".split()

# A word so like one of our commands is taken for a slip.
_LIKENESS = 0.65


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
    hf_token_file: str | None = None,
    dry_run: bool = False,
) -> result_types.Launch:
    """Starts a command on every host of a TPU slice, and returns while it runs.

    Args:
        tpu_type: As gcloud spells it, such as `v4-32`.
        command: One of ours, such as `["train", ...]`, which is planned first; or any other.
        name: Of the queued resource or the GKE job. By default `crossvqa-` and the type, and on
            GKE a random ending.
        project, zone: By default gcloud's own, or placeholders in a dry run. A cluster is
            found by its name.
        spot: Asks for a slice that is cheaper and may be taken away.
        runtime_version: The TPU VM's software, if not the usual one for the type.
        cluster, image: Submit to this GKE cluster, in this image, and not as a queued resource.
        service_account: The job acts as this one: on GKE a Kubernetes account's name, and
            otherwise a Google account's address.
        hf_token_file: For a gated model, the `gs://` URL of a file that holds a Hugging Face
            token. Each host reads it.
        dry_run: Starts nothing.

    Returns:
        `plan`, if the command has stages that `plan` knows; `commands`, which start it; and
        `next`, from a purpose to a command for later. Each command is a list of arguments.

    Raises:
        InputError: Before a slice is asked for, if the command is known not to work on one.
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
    if hf_token_file:
        access.check_token_file(hf_token_file)
    job, planned, ours = Job(list(command)), None, find_own_arguments(command)
    target = Target.from_arguments(name, pod, project, zone, service_account, cluster, dry_run)
    if ours:
        from crossvqa.pods.preflight import check_job  # Other commands have no need of TensorFlow.

        job, planned = check_job(ours, target.pod, has_own_image=bool(image), dry_run=dry_run)
    job = dataclasses.replace(job, token_file=hf_token_file)
    if (job.downloads or hf_token_file) and not dry_run:
        access.check_downloads(job.downloads, hf_token_file)
    if cluster and image:
        steps = submitting.start_on_gke(target, job, cluster, image, dry_run)
    else:
        steps = submitting.start_on_queued_resource(
            target, job, str(runtime_version), spot, dry_run
        )
    return {"plan": planned, "commands": steps["commands"], "next": steps["next"]}


def find_own_arguments(command: Sequence[str]) -> list[str] | None:
    """Returns what follows `crossvqa` in one of our commands, or None for another program.

    Raises:
        InputError: If it is one of ours that a pod has no use for, or a misspelt one.
    """
    first, program = command[0], os.path.basename(command[0])
    if program == "crossvqa":
        words = list(command[1:])
    elif re.fullmatch(r"python[\d.]*", program) and list(command[1:3]) == ["-m", "crossvqa"]:
        words = list(command[3:])
    elif first in (*POD_COMMANDS, *LOCAL_COMMANDS) or first.startswith("-"):
        words = list(command)
    else:
        known = ["crossvqa", *POD_COMMANDS, *LOCAL_COMMANDS]
        close = difflib.get_close_matches(first, known, 1, _LIKENESS)
        if close and re.fullmatch(r"[\w-]+", first) and not shutil.which(first):
            raise InputError(
                f"unknown command {first!r}; did you mean {close[0]}? To start a program of that "
                f"name, write `env {first}`"
            )
        return None
    if words and words[0] in LOCAL_COMMANDS:
        raise InputError(f"`{words[0]}` has no use for a pod; run `crossvqa {words[0]}` here")
    if not words or words[0] not in POD_COMMANDS:
        raise InputError(f"the command must start with one of {list_some(POD_COMMANDS, 20)}")
    return words
