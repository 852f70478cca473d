"""Measure a paper's table on a run's data, or how well its grid predicts real accuracy."""

import argparse
import json

import crossvqa
from crossvqa.cli import flags
from crossvqa.config import gin_flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    names = ["generator", "polarity", "adaptation", "fidelity"]
    parser.add_argument("name", choices=names, help="the study")
    parser.add_argument("run", metavar="RUN", help="a finished run")
    parser.add_argument(
        "--rows", nargs="+", default=[], metavar="ROW", help="of its table (default: all)"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add = parser.add_argument_group("fidelity").add_argument
    text = "as for diagnose, or a stored result's name (default: every stored result)"
    add("--model", action="extend", nargs="+", default=[], metavar="SPEC", help=text)
    add("--max_images", type=int, metavar="N", help="from each source (default: all)")
    flags.add_endpoint(add)
    flags.add_rule(parser)
    gin_flags.add(parser)
    flags.add_hosts(parser)


def call(arguments: argparse.Namespace) -> None:
    from crossvqa.report import studies

    result = crossvqa.study(
        arguments.name,
        arguments.run,
        rows=arguments.rows,
        models=arguments.model,
        max_images=arguments.max_images,
        rule=arguments.rule,
        **flags.endpoint(arguments),
        **gin_flags.read(arguments),
    )
    if arguments.json:
        print(json.dumps(result))
    else:
        print(studies.section(arguments.name, result).text())
        if "plot" in result:
            print(f"\nThe plot: {result['plot']}")
