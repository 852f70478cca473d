"""Let people check a sample of each split."""

import argparse
import json

import crossvqa
from crossvqa.cli import flags

_OPTIONS = "sample reviewers blind host port export verdicts by_model serve encoding".split()


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a finished run, or what `generate` wrote")
    add(
        "--sample",
        type=int,
        metavar="N",
        help="questions from each split (default: 200, or as last given)",
    )
    add(
        "--reviewers",
        type=int,
        metavar="N",
        help="people for each question (default: 3, or as last given)",
    )
    text = "ask for the reviewer's answer before showing ours (default: as last given)"
    add("--blind", action=argparse.BooleanOptionalAction, help=text)
    add(
        "--host",
        default="127.0.0.1",
        help="to listen on (default: 127.0.0.1); any other needs an access token",
    )
    add("--port", type=int, default=8000, help="to listen on (default: 8000); 0 takes a free one")
    add("--export", metavar="FILE", help="write the sample as CSV, for a crowd platform")
    add("--verdicts", metavar="FILE", help="read id, reviewer, relevant, correct and answer")
    add("--by_model", action="store_true", help="mark those verdicts as a model's")
    add("--results", action="store_false", dest="serve", help="only print the results so far")
    flags.add_encoding(parser)
    add("--json", action="store_true", help="print the result as JSON")


def call(arguments: argparse.Namespace) -> None:
    from crossvqa.report import review_tables

    options = {name: getattr(arguments, name) for name in _OPTIONS}
    result = crossvqa.review_splits(arguments.run, **options)
    texts = [table.text() for table in review_tables.of(result)] or ["There are no verdicts yet."]
    print(json.dumps(result) if arguments.json else "\n\n".join(texts))
