"""The commands that size, start and check a job on a TPU pod."""

import argparse
import json
import shlex
import sys
import textwrap

import crossvqa
from crossvqa.cli import flags
from crossvqa.cli.summary import format_plan
from crossvqa.config import gin_flags

_LAUNCH_OPTIONS = {
    "zone": "or the cluster's region (default: gcloud's, or wherever the cluster is)",
    "project": "default: gcloud's",
    "name": "of the slice or job (default: crossvqa-TYPE, with a random ending on GKE)",
    "runtime_version": "the TPU VM's software (default: the usual one for the type)",
    "cluster": "submit to this GKE cluster, not as a queued resource",
    "image": "for GKE, as built from tools/Dockerfile",
    "service_account": "that can write the bucket: a Kubernetes one on GKE, else a Google one",
    "hf_token_file": "the gs:// URL of a file with a Hugging Face token, for a gated model",
}
_SPEED = (
    "Training: {examples_per_second:,.0f} examples a second at batch {batch_size:,}. That is "
    "{model_tflops_per_second:,.3f} TFLOP/s, or {model_flop_utilization_percent:.0f}% of a peak of "
    "{peak_tflops_per_second:,.3f}."
)


def add_plan(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_plan)
    parser.add_argument("--tpu_type", required=True, help="such as v4-32 or v5litepod-256")
    parser.add_argument("--recipe", help="plan a whole run (default with no --gin_file: base)")
    parser.add_argument(
        "--feature_size", type=int, default=768, help="the width of the features (default: 768)"
    )
    for role in ("writer", "checker"):
        parser.add_argument(f"--{role}", metavar="SPEC", help="plan a run that has this one")
    flags.add_json(parser)
    gin_flags.add(parser)


def _plan(arguments: argparse.Namespace) -> None:
    plan = crossvqa.plan(
        arguments.tpu_type,
        recipe=arguments.recipe,
        feature_size=arguments.feature_size,
        writer=arguments.writer,
        checker=arguments.checker,
        **gin_flags.read(arguments),
    )
    print(json.dumps(plan, indent=1) if arguments.json else format_plan(plan))


def add_launch(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_launch)
    parser.usage = "%(prog)s --tpu_type TPU_TYPE [FLAG ...] -- COMMAND ..."
    parser.add_argument("--tpu_type", required=True, help="such as v4-32 or v5litepod-256")
    parser.add_argument("--dry_run", action="store_true", help="print the commands, and stop")
    parser.add_argument("--spot", action="store_true", help="cheaper, and may be taken away")
    on_gke = parser.add_argument_group("on GKE")
    for name, text in _LAUNCH_OPTIONS.items():
        (on_gke if name in ("cluster", "image") else parser).add_argument(f"--{name}", help=text)
    parser.add_argument("words", nargs="+", metavar="COMMAND", help="after --, such as train ...")


def _launch(arguments: argparse.Namespace) -> None:
    from crossvqa.commands.launch import find_own_arguments

    if ours := find_own_arguments(arguments.words):  # A misspelt flag should not cost a pod.
        arguments.parser.parse_args(gin_flags.expand(ours))
    options = {name: getattr(arguments, name) for name in (*_LAUNCH_OPTIONS, "spot", "dry_run")}
    launched = crossvqa.launch(arguments.tpu_type, arguments.words, **options)
    if launched["plan"]:
        print(format_plan(launched["plan"]), end="\n\n", file=sys.stderr)
    if arguments.dry_run:
        print(*map(shlex.join, launched["commands"]), sep="\n")
        for aim, command in launched["next"].items():
            print(f"Then, to {aim}: {shlex.join(command)}", file=sys.stderr)
        return
    print("The job has started.")
    for aim, command in launched["next"].items():
        print(f"To {aim}: {shlex.join(command)}")


def add_self_check(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_self_check)
    text = "gets the report; on a pod, a folder in your bucket (default: %(default)s)"
    parser.add_argument("--out", default="runs/self-check", metavar="DIR", help=text)
    flags.add_json(parser)
    flags.add_hosts(parser)


def _self_check(arguments: argparse.Namespace) -> None:
    result = crossvqa.self_check(arguments.out)
    lines = ["Devices: {devices} x {device}. Hosts: {hosts}.".format(**result["system"])]
    for name, outcome in result["checks"].items():
        lines.append(f"{'FAILED' if outcome['problem'] else 'ok':8}{name}")
        lines += textwrap.indent(outcome["problem"] or "", " " * 8).splitlines()[:5]
    if figures := result["checks"]["speed"]["figures"]:
        lines.append(_SPEED.format(**figures))
    verdict = "All passed. The report is" if result["passed"] else "For a bug report, attach"
    lines.append(f"{verdict} {result['file']}")
    print(json.dumps(result, indent=1) if arguments.json else "\n".join(lines))
    if not result["passed"]:
        raise SystemExit(1)
