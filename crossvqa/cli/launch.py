"""Plan a command, then start it on a TPU pod."""

import argparse
import shlex
import sys

import crossvqa
from crossvqa.cli.summary import format_plan
from crossvqa.config import gin_flags

_OPTIONS = {
    "name": "of the slice or job (default: crossvqa-TYPE, with a random ending on GKE)",
    "project": "default: gcloud's",
    "zone": "or the cluster's region (default: gcloud's)",
    "runtime_version": "the TPU VM's software (default: the usual one for the type)",
    "cluster": "submit to this GKE cluster, not as a queued resource",
    "image": "for GKE, as built from tools/Dockerfile",
    "service_account": "that can write the bucket: a Kubernetes one on GKE, else a Google one",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tpu_type", required=True, help="such as v4-32 or v5litepod-256")
    for name, text in _OPTIONS.items():
        parser.add_argument(f"--{name}", help=text)
    parser.add_argument("--spot", action="store_true", help="cheaper, and may be taken away")
    parser.add_argument("--dry_run", action="store_true", help="print the commands, and stop")
    parser.add_argument("words", nargs="+", metavar="COMMAND", help="after --, such as train ...")


def call(arguments: argparse.Namespace) -> None:
    from crossvqa.commands.launch import own_arguments

    if ours := own_arguments(arguments.words):  # A misspelt flag should not cost a pod.
        arguments.parser.parse_args(gin_flags.expand(ours))
    options = {name: getattr(arguments, name) for name in (*_OPTIONS, "spot", "dry_run")}
    launched = crossvqa.launch(arguments.tpu_type, arguments.words, **options)
    if launched["plan"]:
        print(format_plan(launched["plan"]), end="\n\n", file=sys.stderr)
    if arguments.dry_run:
        print(*map(shlex.join, launched["commands"]), sep="\n")
        return
    print("The job has started.")
    for aim, command in launched["next"].items():
        print(f"To {aim}: {shlex.join(command)}")
