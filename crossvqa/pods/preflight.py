"""One of our commands, checked and made ready for hosts that have none of this machine's files.

`launch` is given that command as a command line, so this file reads and writes its flags.
"""

import argparse
import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from crossvqa.chat import specs
from crossvqa.config import gin_flags, parsing
from crossvqa.config.jobs import load_predict_job
from crossvqa.config.overrides import Overrides
from crossvqa.config.recipe import Recipe, find_own_recipe, find_recipe_file
from crossvqa.errors import InputError, list_some, spell_argument
from crossvqa.generation.settings import ROLES
from crossvqa.pods import job_stages, planning
from crossvqa.pods.bundle import find_modules, find_needs
from crossvqa.pods.submitting import GIN_FILE, Job
from crossvqa.runtime import paths, storage
from crossvqa.training import saved_model
from crossvqa.training.hardware import Slice

# The flags that take no value, and so may stand before a run's folder.
SWITCHES = ("--pod", "--json", "--profile", "--refresh", "--no_twins", "--dry_run")

# Their bindings make sense only after their run's own config.
_ON_A_RUN = ("generate", "study", "diagnose")
_HOST_FLAGS = ("--coordinator_address", "--process_count", "--process_index")
_OUTPUT_MACROS = {"train": "MODEL_DIR", "eval": "EVAL_OUTPUT_DIR", "infer": "INFER_OUTPUT_DIR"}
_DEFAULT_OUTPUTS = {"demo": "runs/demo", "self-check": "runs/self-check"}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# At the top of the output's bucket. JAX runs what it finds there, so no shared run may hold it.
_COMPILED = "crossvqa-compiled"

_log = logging.getLogger(__name__)


class _Command:
    """A command line, as far as a launch needs to know it.

    Attributes:
        flags: The values of the flags that are read here.
        others: The words that are not gin's.
        run: The folder of the run that it reads, if any.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        self.name, parser = (
            arguments[0],
            argparse.ArgumentParser(add_help=False, allow_abbrev=False),
        )
        gin_flags.add(parser)
        known, self.others = parser.parse_known_args(gin_flags.expand(arguments[1:]))
        self.files, self.bindings, self.search_paths = gin_flags.read(known).values()
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for name in (*ROLES, "recipe", "judge", "predictions", "out", "data_dir"):
            parser.add_argument(f"--{name}")
        parser.add_argument("--source", action="append", default=[])
        parser.add_argument("--max_images", type=int)
        parser.add_argument("--num_partitions", type=int, default=1)
        count = "+" if self.name == "study" else 1
        parser.add_argument("--model", action="extend", nargs=count, default=[])
        self.flags, rest = parser.parse_known_args(self.others)
        plain = [
            word
            for before, word in itertools.pairwise(["", *rest])
            if word[:1] != "-" and (before in SWITCHES or not re.fullmatch("--[^=]*", before))
        ]
        place = 1 if self.name == "study" else 0  # A study is named before its run.
        self.run = plain[place] if self.name in _ON_A_RUN and len(plain) > place else None
        self.own_files = self.files
        if self.name in ("demo", "run", "prepare"):
            recipe = "demo" if self.name == "demo" else self.flags.recipe
            if recipe or not find_own_recipe(self.files, self.search_paths):
                self.files = [find_recipe_file(recipe or "base"), *self.files]

    @property
    def sources(self) -> dict[str, list[str]]:
        pairs = [pair.partition("=")[::2] for pair in self.flags.source]
        return {name: [path for other, path in pairs if other == name] for name, _ in pairs}

    @property
    def overrides(self) -> list[str]:
        names = () if self.name in ("diagnose", "study") else (*ROLES, "max_images")
        return Overrides(**{name: getattr(self.flags, name) for name in names}).bindings


def check_job(
    arguments: list[str], pod: Slice, has_own_image: bool, dry_run: bool
) -> tuple[Job, Any]:
    """Refuses a command that would fail on the pod. Returns the job, and any plan for it."""
    command = _Command(arguments)
    _check_flags(command)
    words, gin_text = ["crossvqa", *arguments], None
    if "--pod" not in arguments:
        words.append("--pod")
    if not all(parsing.is_portable(file, command.search_paths) for file in command.own_files):
        # They go as one, includes and all.
        words = [*_remove_flag("--gin_file", words), f"--gin_file={GIN_FILE}"]
        gin_text = parsing.render_config(command.files, (), command.search_paths)
    if command.name in _ON_A_RUN:
        given = "\n".join([gin_text or "", *command.bindings])
    else:
        given = parsing.render_config(command.files, command.bindings, command.search_paths)
    saved = list(_read_saved_settings(command, given, dry_run))
    texts = [*saved, given, *command.overrides]
    needs = find_needs(find_modules([*texts, *command.others]))
    if needs.sources:
        _log.info("Your modules go with the job: %s", list_some(map(str, needs.sources), 20))
    settings = _read_text_settings(texts)
    models = _list_specs(command, settings)
    if not has_own_image:  # Which may have anything.
        _refuse_what_the_pod_lacks(needs.missing, models)
    own = None
    if command.name == "generate" and saved and settings.get("writer", "None") == "None":
        own = "the trained generator"
    elif command.name == "diagnose":
        own = next((name for name in command.flags.model if name not in models), None)
    job_stages.check_servers(models, pod, own)
    found = _list_stages(command, given, models, is_saved=bool(saved) and not needs.missing)
    planned = planning.plan_stages(found, pod) if job_stages.can_plan(found) else None
    output = _find_output(command, settings)
    _check_paths(command, output, pod)
    has_server = any(map(specs.is_served, models))
    bucket = re.match("gs://[^/]+", output)
    job = Job(
        words,
        gin_text,
        needs,
        needs_vllm=has_server,
        # Beside a server, our own JAX has only the CPU.
        compiled=f"{bucket[0]}/{_COMPILED}" if bucket and not has_server else None,
        downloads=_list_downloads(models, found),
    )
    return job, planned


def _check_flags(command: _Command) -> None:
    flags, names = command.flags, {word.partition("=")[0] for word in command.others}
    if "--dry_run" in names:
        raise InputError(
            f"`{command.name} --dry_run` needs no pod, so run it here. To see what would be "
            "launched, put --dry_run before the --"
        )
    if given := [flag for flag in _HOST_FLAGS if flag in names]:
        raise InputError(f"leave out {given[0]}, since a pod's hosts find each other")
    if command.name != "diagnose":
        return
    if bool(command.run) == bool(flags.source) or bool(flags.model) == bool(flags.predictions):
        raise InputError("give diagnose either a run or --source, and --model or --predictions")
    if command.run and flags.out:
        raise InputError("--out goes with --source; a run keeps its own results")
    if not (command.run or flags.out):
        raise InputError(
            "without --out the diagnosis would only be printed to a host's log; add "
            "--out gs://BUCKET/RUN"
        )
    # A run may have a model of any name.
    for spec in filter(None, [flags.judge, *([] if command.run else flags.model)]):
        if not specs.is_spec(spec):
            raise InputError(f"{spec!r} names no model; write {specs.SPECS}")


def _read_saved_settings(command: _Command, gin_text: str, dry_run: bool) -> Iterator[str]:
    """Yields as gin text what the job loads from a run or checkpoint. A dry run reads no bucket."""
    folders = re.findall(r"(?m)^CHECKPOINT_PATH = '(.*?)(?:/checkpoint_\d+/?)?'$", gin_text)
    if command.name in _ON_A_RUN:
        # Of a run's settings, `diagnose` needs only those of the run's own models.
        is_read = command.name != "diagnose" or not all(map(specs.is_spec, command.flags.model))
        folders = [command.run] if command.run and is_read else []
    for folder in (paths.as_path(f) for f in folders if not (dry_run and paths.is_remote(f))):
        try:
            if command.name in _ON_A_RUN:
                text = paths.read_text(folder / "config.gin").replace("\\\n", "")
                # The others import what the run did, but ask none of its writers.
                yield text if command.name == "generate" else re.sub(r"(?m)^.*=.*$", "", text)
            else:
                kind = storage.read_manifest(folder / saved_model.MANIFEST)["training"]["model"]
                if ":" in kind["type"]:  # A user's own class is stored by its import path.
                    yield f"import {kind['type']}"
        except Exception as error:  # This machine may have no credentials for the bucket.
            _log.warning("cannot read %s to see what it needs: %r", folder, error)


def _read_text_settings(gin_texts: Sequence[str]) -> dict[str, str]:
    """Returns the value of each macro and each field of `Generation`. A later binding wins."""
    pattern = r"""(?m)^ *(?:[\w./]*\bGeneration\.)?(\w+) *= *['"]?([^'"\n]*)"""
    values = dict(re.findall(pattern, "\n".join(gin_texts)))
    return {
        name: values.get(value[1:], "") if value.startswith("%") else value
        for name, value in values.items()
    }


def _list_specs(command: _Command, settings: dict[str, str]) -> list[str]:
    """Returns the chat models that the job will ask."""
    named = [*command.flags.model, command.flags.judge]
    if command.name in ("demo", "run", "generate"):
        named = [settings.get(role) for role in ROLES]
    return list(dict.fromkeys(filter(specs.is_spec, named)))


def _refuse_what_the_pod_lacks(missing: dict[str, str], models: Sequence[str]) -> None:
    for module, needed_by in missing.items():
        raise InputError(
            f"{needed_by} needs the module {module}, which is not installed, on PYTHONPATH or in "
            "the working directory, and so cannot be sent to the pod"
        )
    for spec in models:
        if (kind := specs.find_kind(spec)).extra:
            name = spec.partition(":")[2]
            raise InputError(
                f"{spec} needs {kind.library}, which the pod will not have. Write flax:{name} or "
                f"vllm:{name}; or give {spell_argument('cluster')}, and an "
                f"{spell_argument('image')} with crossvqa's `{kind.extra}` extra"
            )
        if kind.is_endpoint:
            _log.warning("no key is sent to the pod, so the endpoint of %s must need none", spec)


def _list_stages(
    command: _Command, gin_text: str, models: Sequence[str], is_saved: bool
) -> list[job_stages.AnyStage]:
    """Builds the job's settings, which refuses bad ones, and returns the stages to plan."""
    name, files = command.name, command.files
    rest = command.bindings, command.search_paths
    if name in ("demo", "run", "train"):
        if unset := parsing.find_unset_macros(gin_text):
            raise InputError(f"set the gin macro {list_some(unset)}")
        return list(job_stages.list_stages(files, *rest, command.overrides, command.sources))
    if name in ("eval", "infer"):
        load_predict_job(files, *rest)
    elif name == "prepare":
        [recipe], _ = parsing.configure([Recipe], files, *rest)
        featurizing = job_stages.FeatureStage(recipe.preparation.featurizer)
        return [*job_stages.list_downloads(command.sources), featurizing]
    elif name == "generate" and is_saved:
        files = [paths.as_path(str(command.run)) / "config.gin", *files]
        [recipe], _ = parsing.configure([Recipe], files, *rest, overrides=command.overrides)
        return list(job_stages.list_chat_stages(recipe))
    elif name == "diagnose":
        roles = {"model": command.flags.model[-1:], "judge": [command.flags.judge]}
        asked = {role: spec for role, own in roles.items() for spec in own if spec in models}
        tested = job_stages.list_tested_stages(asked, command.flags.num_partitions)
        return [*job_stages.list_downloads(command.sources), *tested]
    return []


def _list_downloads(models: Sequence[str], found: Sequence[job_stages.AnyStage]) -> list[str]:
    """Returns the hub's names of the chat models, and of the models that training starts from."""
    names: list[Any] = [spec.partition(":")[2] for spec in models if specs.find_kind(spec).is_local]
    trained = (stage.training.model for stage in found if isinstance(stage, job_stages.Stage))
    names += (getattr(network, "pretrained", None) for network in trained)
    return [name for name in dict.fromkeys(names) if _HUB_NAME.fullmatch(str(name))]


def _find_output(command: _Command, settings: dict[str, str]) -> str:
    """Returns the folder that the command writes."""
    if macro := _OUTPUT_MACROS.get(command.name):
        return settings.get(macro, "")
    named = command.flags.data_dir if command.name == "prepare" else command.flags.out
    return named or command.run or _DEFAULT_OUTPUTS.get(command.name, "")


def _check_paths(command: _Command, output: str, pod: Slice) -> None:
    """An absolute path may be a disk that the hosts share. A relative one is each host's own."""
    if output and not paths.is_remote(output):
        if pod.num_hosts > 1 and not os.path.isabs(output):
            raise InputError(
                f"each of the {pod.num_hosts} hosts would write a {output} of its own; give a "
                "gs:// URL"
            )
        _log.warning("%s is not a gs:// URL, and a pod's own disks are lost with it", output)
    values = [
        re.sub(r"^.*= *", "", word).strip("'\"") for word in command.others + command.bindings
    ]
    values = [value.partition(":")[2] if specs.is_spec(value) else value for value in values]
    inputs = [command.run, command.flags.data_dir, command.flags.predictions]
    inputs += (text.partition("=")[2] for text in command.flags.source)
    named = (value for value in values if "/" in value or value in inputs)
    if local := list(filter(os.path.exists, named)):
        _log.warning("the pod will not have this machine's %s", list_some(local))


def _remove_flag(flag: str, arguments: Sequence[str]) -> list[str]:
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if flag not in (before, word.partition("=")[0])]
