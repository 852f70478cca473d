"""Write a run's findings, figures and gallery as one page that opens offline."""

import argparse

import crossvqa


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a finished run, or what `generate` wrote")


def call(arguments: argparse.Namespace) -> None:
    print(crossvqa.write_report(arguments.run))
