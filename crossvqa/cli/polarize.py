"""Turn each open question into one answered yes and one answered no."""

import argparse
import json
import sys

import crossvqa
from crossvqa.cli import flags

_NUM_SHOWN = 10


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="a source, annotation file, run or generated split")
    add("--out", metavar="DIR", help="write the twins here, as a split for each part")
    add("--jsonl", action="store_true", help="print every twin as a line of JSON")
    add("--split", help="only this part")
    add("--data_dir", help="use the labels that `prepare` found, so that none is a false answer")
    add("--writer", metavar="SPEC", help="a chat model writes those that the rules cannot")
    flags.add_endpoint(add, "writer")
    flags.add_reading(parser)


def call(arguments: argparse.Namespace) -> None:
    result = crossvqa.polarize(
        arguments.path,
        arguments.out,
        split=arguments.split,
        data_dir=arguments.data_dir,
        writer=arguments.writer,
        **flags.endpoint(arguments, "writer"),
        **flags.reading(arguments),
    )
    records, total = result["records"], result["open_questions"]
    count = len(records) // 2
    lines = [f"{count:,} of {total:,} open questions have twins ({count / total:.1%})."]
    lines += [f"Skipped {number:,}: {why}." for why, number in result["skipped"].items()]
    lines += [f"Wrote {folder}" for folder in result["splits"].values()]
    print(*lines, sep="\n", file=sys.stderr if arguments.jsonl else sys.stdout)
    for record in records if arguments.jsonl else records[:_NUM_SHOWN]:
        print(json.dumps(record) if arguments.jsonl else "{question} {answers[0]}".format(**record))
