"""Do the whole job on your data. The first --source is the home."""

import argparse

import crossvqa
from crossvqa.cli import flags
from crossvqa.cli.summary import format_summary


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_sources(parser)
    flags.add_generation(parser)
    flags.add_recipe(parser)
    flags.add_profile(parser)
    parser.add_argument("--out", required=True, metavar="RUN", help="the folder of the run")
    parser.add_argument("--data_dir", help="share examples and features here (default: RUN/data)")
    parser.add_argument("--dry_run", action="store_true", help="print the plan, and stop")


def call(arguments: argparse.Namespace) -> None:
    summary = crossvqa.run(
        out=arguments.out,
        recipe=arguments.recipe,
        data_dir=arguments.data_dir,
        dry_run=arguments.dry_run,
        **flags.generation(arguments),
        **flags.sources(arguments),
    )
    if summary:
        print(format_summary(summary))
