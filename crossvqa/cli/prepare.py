"""Read and featurize sources, for other commands to share."""

import argparse

from tabulate import tabulate

import crossvqa
from crossvqa.cli import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_sources(parser)
    flags.add_recipe(parser)
    parser.add_argument("--data_dir", required=True, help="the folder to fill")


def call(arguments: argparse.Namespace) -> None:
    counts = crossvqa.prepare(
        recipe=arguments.recipe, data_dir=arguments.data_dir, **flags.sources(arguments)
    )
    print(tabulate([{"source": name, **row} for name, row in counts.items()], "keys", intfmt=","))
