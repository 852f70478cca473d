"""Score a file of predictions, by VQA accuracy or another rule."""

import argparse
import json

import crossvqa
from crossvqa.cli import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a source, annotation file or generated split")
    parser.add_argument(
        "predictions", metavar="PREDICTIONS", help="a table of them, or a folder of tables"
    )
    parser.add_argument("--split", help="default: every part that the predictions touch")
    flags.add_rule(parser)
    flags.add_judge(parser)
    parser.add_argument("--json", action="store_true", help="with the score of every question")
    flags.add_reading(parser)


def call(arguments: argparse.Namespace) -> None:
    from crossvqa.diagnosis.wordiness import rule_text

    result = crossvqa.score(
        arguments.path,
        arguments.predictions,
        split=arguments.split,
        rule=arguments.rule,
        judge=arguments.judge,
        judge_url=arguments.judge_url,
        judge_settings=arguments.judge_settings,
        **flags.reading(arguments),
    )
    if arguments.json:
        print(json.dumps(result))
        return
    figures = "Accuracy {accuracy:.2f} on {questions:,} questions".format(**result)
    print(f"{figures}, by {rule_text(result['rule'])}")
    if result["judge"]:
        print(f"  without the judge: {result['without_judge']:.2f}")
    for answer_type, accuracy in result["per_answer_type"].items():
        print(f"  {answer_type}: {accuracy:.2f}")
    for note in result["warnings"]:
        print(f"Note: {note}")
