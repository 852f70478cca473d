"""One of our commands, checked and made ready for hosts that have none of this machine's files.

`launch` is given that command as a command line, so this file reads and writes its flags.
"""

import argparse
import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from crossvqa.chat.specs import find_kind
from crossvqa.config import gin_flags, parsing
from crossvqa.config.overrides import Overrides
from crossvqa.config.recipe import find_recipe_file
from crossvqa.errors import InputError, list_some, spell_argument
from crossvqa.generation.settings import ROLES
from crossvqa.pods.bundle import find_modules, find_needs
from crossvqa.pods.planning import list_stages, plan_stages
from crossvqa.pods.submitting import GIN_FILE, Job
from crossvqa.runtime import paths, storage
from crossvqa.training import saved_model
from crossvqa.training.hardware import Slice

# Their bindings make sense only after their run's own config.
_ON_A_RUN = ("generate", "study")

_log = logging.getLogger(__name__)


def check_job(
    arguments: list[str], pod: Slice, has_own_image: bool, dry_run: bool
) -> tuple[Job, Any]:
    """Refuses a command that would fail on the pod. Returns the job, and any plan for it."""
    command, parser = arguments[0], argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    gin_flags.add(parser)
    parser.add_argument("--recipe", default="demo" if command == "demo" else "base")
    for role in ROLES:
        parser.add_argument(f"--{role}")
    known, others = parser.parse_known_args(gin_flags.expand(arguments))
    files, bindings, search_paths = gin_flags.read(known).values()
    if command in ("demo", "run", "prepare"):
        files = [find_recipe_file(known.recipe), *files]
    overrides = Overrides(**{role: getattr(known, role) for role in ROLES}).bindings
    words = ["crossvqa", *arguments]
    if "--pod" not in arguments:
        words.append("--pod")
    job, planned = Job(words), None
    if not all(parsing.is_portable(file, search_paths) for file in known.gin_file):
        # They go as one, includes and all.
        words = [*_remove_flag("--gin_file", job.words), f"--gin_file={GIN_FILE}"]
        job = Job(words, parsing.render_config(files, (), search_paths))
    if command in _ON_A_RUN:
        given = "\n".join([job.gin_text or "", *bindings])
    else:
        given = parsing.render_config(files, bindings, search_paths)
    texts = [*_read_saved_settings(command, others, given, dry_run), given, *overrides]
    job = dataclasses.replace(job, needs=find_needs(find_modules([*texts, *others])))
    _warn_of_paths([*others, *bindings, *overrides])
    if not has_own_image:  # Which may have anything.
        writes = command in ("demo", "run", "generate")
        _refuse_what_the_pod_lacks(job, _list_specs(texts if writes else [], others))
    if command in ("demo", "run", "train"):
        if unset := parsing.find_unset_macros(given):
            raise InputError(f"set the gin macro {list_some(unset)}")
        if found := list(list_stages(files, bindings, search_paths, overrides)):
            planned = plan_stages(found, pod)
    return job, planned


def _read_saved_settings(
    command: str, words: Sequence[str], gin_text: str, dry_run: bool
) -> Iterator[str]:
    """Yields as gin text what the job loads from a run or checkpoint. A dry run reads no bucket."""
    folders = re.findall(r"(?m)^CHECKPOINT_PATH = '(.*?)(?:/checkpoint_\d+/?)?'$", gin_text)
    if command in _ON_A_RUN:
        pairs = itertools.pairwise(words)
        folders = [w for before, w in pairs if w[:1] != "-" and not re.fullmatch("--[^=]*", before)]
        # A study is named before its run.
        folders = folders[1:2] if command == "study" else folders[:1]
    for folder in (paths.as_path(f) for f in folders if not (dry_run and paths.is_remote(f))):
        try:
            if command in _ON_A_RUN:
                text = paths.read_text(folder / "config.gin").replace("\\\n", "")
                # A study imports what the run did, but asks none of its writers.
                yield text if command == "generate" else re.sub(r"(?m)^.*=.*$", "", text)
            else:
                kind = storage.read_manifest(folder / saved_model.MANIFEST)["training"]["model"]
                if ":" in kind["type"]:  # A user's own class is stored by its import path.
                    yield f"import {kind['type']}"
        except Exception as error:  # This machine may have no credentials for the bucket.
            _log.warning("cannot read %s to see which modules it needs: %r", folder, error)


def _list_specs(gin_texts: Sequence[str], words: Sequence[str]) -> list[str]:
    """Returns the models that the job will ask. A later binding wins."""
    chosen = dict(re.findall(r"""Generation\.(\w+) *= *['"]?([^'"\n]*)""", "\n".join(gin_texts)))
    return [*chosen.values(), *(re.sub("^--[^=]*=", "", word) for word in words)]


def _refuse_what_the_pod_lacks(job: Job, specs: Sequence[str]) -> None:
    for module, needed_by in job.needs.missing.items():
        raise InputError(
            f"{needed_by} needs the module {module}, which is not installed, on PYTHONPATH or in "
            "the working directory, and so cannot be sent to the pod"
        )
    for spec in specs:
        if (kind := find_kind(spec)).extra:
            raise InputError(
                f"{spec} needs {kind.library}, which the pod will not have. For a SmolVLM or "
                f"Idefics3 model write flax:{spec.partition(':')[2]}; or give "
                f"{spell_argument('cluster')}, and an {spell_argument('image')} with crossvqa's "
                f"`{kind.extra}` extra"
            )
    if any(find_kind(spec).is_endpoint for spec in specs):
        _log.warning("no key is sent to the pod, so the endpoint must need no key")


def _warn_of_paths(words: Sequence[str]) -> None:
    values = [re.sub(r"^.*= *", "", word).strip("'\"") for word in words]
    values = [value.partition(":")[2] if find_kind(value).is_local else value for value in values]
    if local := [value for value in values if "/" in value and os.path.exists(value)]:
        _log.warning("the pod will not have this machine's %s", list_some(local))
    if not any("gs://" in word for word in words):
        _log.warning("no path is a gs:// URL, and a pod's own disks are lost with it")


def _remove_flag(flag: str, arguments: Sequence[str]) -> list[str]:
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if flag not in (before, word.partition("=")[0])]
