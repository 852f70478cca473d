"""Score a file of predictions by VQA accuracy."""

import argparse
import json

import crossvqa
from crossvqa.cli import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a source, annotation file or generated split")
    parser.add_argument("predictions", metavar="PREDICTIONS", help="JSON or JSON Lines")
    parser.add_argument("--split", help="default: every part that the predictions touch")
    flags.add_rule(parser)
    parser.add_argument("--json", action="store_true", help="with the score of every question")
    flags.add_columns(parser)


def call(arguments: argparse.Namespace) -> None:
    result = crossvqa.score(
        arguments.path,
        arguments.predictions,
        split=arguments.split,
        rule=arguments.rule,
        columns=dict(arguments.column),
    )
    if arguments.json:
        print(json.dumps(result))
        return
    print(
        "Accuracy {accuracy:.2f} on {questions:,} questions, by the `{rule}` rule".format(**result)
    )
    for answer_type, accuracy in result["per_answer_type"].items():
        print(f"  {answer_type}: {accuracy:.2f}")
