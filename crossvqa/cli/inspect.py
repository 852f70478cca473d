"""Show what a source, an annotation file or a generated split holds."""

import argparse
import json
from typing import Any

from tabulate import tabulate

import crossvqa
from crossvqa.cli import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a source, a file, a split or a run")
    parser.add_argument("--split", help="only this part")
    flags.add_reading(parser)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="the counts as JSON")
    output.add_argument("--jsonl", action="store_true", help="every record, one a line")


def call(arguments: argparse.Namespace) -> None:
    split, reading = arguments.split, flags.reading(arguments)
    if arguments.jsonl:
        for record in crossvqa.records(arguments.path, split=split, **reading):
            print(json.dumps(record))
        return
    found = crossvqa.inspect(arguments.path, split=split, **reading)
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    rows: list[dict[str, Any]] = [
        {"split": name, **counts} for name, counts in found["splits"].items()
    ]
    unreadable = {file: reason for row in rows for file, reason in row.pop("unreadable").items()}
    print(tabulate(rows, "keys", intfmt=","))
    for file, reason in unreadable.items():
        print(f"Unreadable: {file}: {reason}")
