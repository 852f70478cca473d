"""Train and measure the rows of a paper's table, on a run's data."""

import argparse
import json

import crossvqa
from crossvqa.cli import flags
from crossvqa.config import gin_flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=["generator", "polarity", "adaptation"])
    parser.add_argument("run", metavar="RUN", help="a finished run")
    parser.add_argument("--rows", nargs="+", default=[], metavar="ROW", help="default: all")
    parser.add_argument("--json", action="store_true")
    gin_flags.add(parser)
    flags.add_hosts(parser)


def call(arguments: argparse.Namespace) -> None:
    from crossvqa.report import studies

    options = gin_flags.read(arguments)
    result = crossvqa.study(arguments.name, arguments.run, rows=arguments.rows, **options)
    print(json.dumps(result) if arguments.json else studies.section(arguments.name, result).text())
