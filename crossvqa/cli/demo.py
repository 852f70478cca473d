"""Do the whole job on drawn scenes, with no download."""

import argparse

import crossvqa
from crossvqa.cli import flags
from crossvqa.cli.summary import format_summary
from crossvqa.config import gin_flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        default="runs/demo",
        metavar="RUN",
        help="the folder of the run (default: runs/demo)",
    )
    gin_flags.add(parser)
    flags.add_profile(parser)
    flags.add_hosts(parser)


def call(arguments: argparse.Namespace) -> None:
    print(format_summary(crossvqa.demo(arguments.out, **gin_flags.read(arguments))))
