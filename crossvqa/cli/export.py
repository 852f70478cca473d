"""Write a run's splits, and its models' predictions, for other tools."""

import argparse

import crossvqa


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a finished run")
    parser.add_argument("--format", required=True, help="vqa, vizwiz, parquet or lmms-eval")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets a folder for each split")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--validated", action="store_true", help="only what people confirmed")
    which.add_argument("--unfiltered", action="store_true", help="with the filter model's rejects")
    parser.add_argument("--prompt", help="lmms-eval's, with {question} in it")


def call(arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("validated", "unfiltered", "prompt")}
    written = crossvqa.export_splits(arguments.run, arguments.format, arguments.out, **options)
    print(*written.values(), sep="\n")
