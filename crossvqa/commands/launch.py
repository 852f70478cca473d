"""`launch`: plans a command, then starts it on a pod."""

import argparse
import logging
import re
import shlex
from collections.abc import Sequence
from typing import Any

from crossvqa.commands import result_types
from crossvqa.config import gin_flags
from crossvqa.errors import InputError, first_few
from crossvqa.pods import submitting
from crossvqa.pods.submitting import Target
from crossvqa.training.hardware import Slice

_POD_COMMANDS = ("demo", "run", "prepare", "train", "eval", "infer", "generate", "study")
_OUR_NAMES = ((), ("crossvqa",), ("python", "-m", "crossvqa"), ("python3", "-m", "crossvqa"))
_GIN_FILE = "crossvqa-job.gin"

_log = logging.getLogger(__name__)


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
    dry_run: bool = False,
) -> result_types.Launch:
    """Starts a command on every host of a TPU slice, and returns while it runs.

    Args:
        tpu_type: As gcloud spells it, such as `v4-32`.
        command: One of ours, such as `["train", ...]`, which is planned first; or any other.
        name: Of the queued resource or the GKE job. By default `crossvqa-` and the type.
        project, zone: By default gcloud's own, or placeholders in a dry run.
        spot: Asks for a slice that is cheaper and may be taken away.
        runtime_version: The TPU VM's software, if not the usual one for the type.
        cluster, image: Submit to this GKE cluster, in this image, and not as a queued resource.
        dry_run: Starts nothing.

    Returns:
        `plan`, if the command trains or has a `flax:` model; `commands`, which start it; and
        `next`, from a purpose to a command for later. Each command is a list of arguments.
    """
    pod = Slice.named(tpu_type)
    name = name or f"crossvqa-{pod.name}"
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,26}[a-z0-9])?", name):
        raise InputError(f"{name!r} cannot name a job: use up to 28 small letters, digits and -")
    if not command:
        raise InputError("give the command to start, after --")
    if bool(cluster) != bool(image):
        raise InputError("GKE needs both --cluster and --image")
    if cluster and (spot or runtime_version or not pod.chip.machine):
        raise InputError("GKE takes v4 or later, and neither --spot nor --runtime_version")
    words, gin_text, planned = list(command), None, None
    if ours := own_arguments(words):
        words, gin_text, planned = _checked(ours, pod, has_own_image=bool(image))
    setup = f"printf %s {shlex.quote(gin_text)} > {_GIN_FILE} && " if gin_text else ""
    target = Target.completed(name, pod, project, zone, dry_run)
    if cluster and image:
        steps = submitting.on_gke(target, setup, words, cluster, image, dry_run)
    else:
        runtime = runtime_version or pod.chip.runtime
        steps = submitting.on_queued_resource(target, setup, words, runtime, spot, dry_run)
    return {"plan": planned, "commands": steps["commands"], "next": steps["next"]}


def own_arguments(command: Sequence[str]) -> list[str] | None:
    """What follows `crossvqa`, if this is one of our commands for a pod."""
    rests = (list(command[len(p) :]) for p in _OUR_NAMES if tuple(command[: len(p)]) == p)
    return next((rest for rest in rests if rest and rest[0] in _POD_COMMANDS), None)


def _checked(
    arguments: list[str], pod: Slice, has_own_image: bool
) -> tuple[list[str], str | None, Any]:
    """The words to run, the gin file that they need on the pod if any, and their plan."""
    from crossvqa.config import settings  # Other commands have no need of TensorFlow.
    from crossvqa.config.overrides import Overrides
    from crossvqa.config.recipe import recipe_file
    from crossvqa.pods.chat_planning import ROLES
    from crossvqa.pods.planning import plan_stages, stages

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    gin_flags.add(parser)
    parser.add_argument("--recipe", default="demo" if arguments[0] == "demo" else "base")
    for role in ROLES:
        parser.add_argument(f"--{role}")
    known, _ = parser.parse_known_args(gin_flags.expand(arguments))
    files, bindings, search_paths = gin_flags.read(known).values()
    if not any("gs://" in argument for argument in arguments):
        _log.warning("no path is a gs:// URL, and a pod's own disks are lost with it")
    gin_text, planned = None, None
    if arguments[0] in ("demo", "run", "prepare"):
        files = [recipe_file(known.recipe), *files]
    overrides = Overrides(**{role: getattr(known, role) for role in ROLES}).bindings
    # A user's own image may have torch.
    if not has_own_image:
        whole = arguments[0] in ("demo", "run")  # Others' bindings need their run's own config.
        given = [settings.as_text(files, bindings, search_paths)] if whole else bindings
        _refuse_torch([*given, *overrides])
    if arguments[0] in ("demo", "run", "train"):
        if unset := settings.unset_macros(settings.as_text(files, bindings, search_paths)):
            raise InputError(f"set the gin macro {first_few(unset)}")
        if found := list(stages(files, bindings, search_paths, overrides)):
            planned = plan_stages(found, pod)
    if not all(settings.is_portable(file, search_paths) for file in known.gin_file):
        # The pod has none of this machine's files, so they go as one, includes and all.
        gin_text = settings.as_text(files, (), search_paths)
        arguments = [*_without("--gin_file", arguments), f"--gin_file={_GIN_FILE}"]
    return ["crossvqa", *arguments, *([] if "--pod" in arguments else ["--pod"])], gin_text, planned


def _refuse_torch(gin_texts: Sequence[str]) -> None:
    chosen = dict(re.findall(r"Generation\.(\w+) *= *(.*)", "\n".join(gin_texts)))
    for name in re.findall(r"(?m)^['\"]hf:(.*)['\"]$", "\n".join(chosen.values())):
        raise InputError(
            f"hf:{name} needs torch, which the pod will not have. For a SmolVLM or Idefics3 model "
            f"write flax:{name}; or give --cluster, and an --image with crossvqa's `hf` extra"
        )


def _without(flag: str, arguments: list[str]) -> list[str]:
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if flag not in (before, word.partition("=")[0])]
