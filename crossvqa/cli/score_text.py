"""Score generated questions or captions against people's."""

import argparse
import json

import crossvqa
from crossvqa.cli import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("references", metavar="REFERENCES", help="a source or an annotation file")
    parser.add_argument(
        "results", metavar="RESULTS", help="COCO caption results, what infer wrote, or a split"
    )
    parser.add_argument("--train", metavar="PATH", help="default: the train part of REFERENCES")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    flags.add_reading(parser)


def call(arguments: argparse.Namespace) -> None:
    scores = crossvqa.score_text(
        arguments.references,
        arguments.results,
        train=arguments.train,
        **flags.reading(arguments),
    )
    if arguments.json:
        print(json.dumps(scores))
        return
    figures, missing = {k: v for k, v in scores.items() if k != "missing"}, scores["missing"]
    for name, value in figures.items():
        if name in missing:
            print(f"{name:24}missing: {missing[name]}")
        elif value is not None:
            print(f"{name:24}{value:{',' if isinstance(value, int) else '.3f'}}")
