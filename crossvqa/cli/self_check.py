"""Check the devices and the bucket, before a long job."""

import argparse
import json
import textwrap

import crossvqa
from crossvqa.cli import flags

_SPEED = (
    "Training: {examples_per_second:,.0f} examples a second at batch {batch_size:,}. That is "
    "{model_tflops_per_second:,.3f} TFLOP/s, or {model_flop_utilization_percent:.0f}% of a peak of "
    "{peak_tflops_per_second:,.3f}."
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    text = "gets the report; on a pod, a folder in your bucket (default: %(default)s)"
    parser.add_argument("--out", default="runs/self-check", metavar="DIR", help=text)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    flags.add_hosts(parser)


def call(arguments: argparse.Namespace) -> None:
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
