"""Write a run's splits, and its models' predictions, for other tools."""

import argparse

import crossvqa
from crossvqa.cli import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a finished run, or what `generate` wrote")
    text = "vqa, vizwiz, parquet or lmms-eval; or train, for new pairs to train on"
    parser.add_argument("--format", required=True, help=text)
    parser.add_argument("--out", required=True, metavar="DIR", help="gets a folder for each split")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--validated", action="store_true", help="only what people confirmed")
    which.add_argument("--unfiltered", action="store_true", help="with the filter model's rejects")
    parser.add_argument("--prompt", help="for lmms-eval and train, with {question} in it")
    parser.add_argument("--max_images", type=int, metavar="N", help="for train, from each source")
    flags.add_endpoint(parser.add_argument_group("for train").add_argument, *flags.WRITING_ROLES)


def call(arguments: argparse.Namespace) -> None:
    names = ("validated", "unfiltered", "prompt", "max_images")
    options = {name: getattr(arguments, name) for name in names}
    options |= flags.endpoint(arguments, *flags.WRITING_ROLES)
    written = crossvqa.export_splits(arguments.run, arguments.format, arguments.out, **options)
    print(*written.values(), sep="\n")
