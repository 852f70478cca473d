"""Check a job against a TPU type, with no TPU and no data."""

import argparse
import json

import crossvqa
from crossvqa.cli.summary import format_plan
from crossvqa.config import gin_flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tpu_type", required=True, help="such as v4-32 or v5litepod-256")
    parser.add_argument("--recipe", help="plan a whole run (default with no --gin_file: base)")
    parser.add_argument(
        "--feature_size", type=int, default=768, help="the width of the features (default: 768)"
    )
    for role in ("writer", "checker"):
        parser.add_argument(f"--{role}", metavar="SPEC", help="plan a run that has this one")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    gin_flags.add(parser)


def call(arguments: argparse.Namespace) -> None:
    plan = crossvqa.plan(
        arguments.tpu_type,
        recipe=arguments.recipe,
        feature_size=arguments.feature_size,
        writer=arguments.writer,
        checker=arguments.checker,
        **gin_flags.read(arguments),
    )
    print(json.dumps(plan, indent=1) if arguments.json else format_plan(plan))
