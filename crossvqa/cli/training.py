"""The commands that look at data, prepare it, and train or run one model on it."""

import argparse
import json
from typing import Any

from tabulate import tabulate

import crossvqa
from crossvqa.cli import flags
from crossvqa.config import gin_flags


def add_inspect(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_inspect)
    parser.add_argument("path", metavar="PATH", help="a source, a file, a split or a run")
    parser.add_argument("--split", help="only this part")
    flags.add_table_flags(parser)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="the counts as JSON")
    output.add_argument("--jsonl", action="store_true", help="every record, one a line")


def _inspect(arguments: argparse.Namespace) -> None:
    split, reading = arguments.split, flags.read_table_flags(arguments)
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


def add_prepare(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_prepare)
    flags.add_sources(parser)
    parser.add_argument("--data_dir", required=True, help="the folder to fill")
    flags.add_recipe(parser)
    flags.add_preparation(parser)


def _prepare(arguments: argparse.Namespace) -> None:
    counts = crossvqa.prepare(
        recipe=arguments.recipe, data_dir=arguments.data_dir, **flags.read_sources(arguments)
    )
    print(tabulate([{"source": name, **row} for name, row in counts.items()], "keys", intfmt=","))


def add_train(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_train)
    flags.add_job(parser)
    flags.add_profile(parser)


def _train(arguments: argparse.Namespace) -> None:
    trained = crossvqa.train(data_dir=arguments.data_dir, **gin_flags.read(arguments))
    print("The best checkpoint is {model_dir}/checkpoint_{best_step}".format(**trained))


def add_evaluate(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_evaluate)
    flags.add_job(parser)


def _evaluate(arguments: argparse.Namespace) -> None:
    metrics = crossvqa.evaluate(data_dir=arguments.data_dir, **gin_flags.read(arguments))
    print(json.dumps(metrics, indent=1))


def add_infer(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_infer)
    flags.add_job(parser)
    parser.add_argument("--shard_id", type=int, default=0, help="which of NUM_SHARDS to write")


def _infer(arguments: argparse.Namespace) -> None:
    files = crossvqa.infer(
        data_dir=arguments.data_dir, shard_id=arguments.shard_id, **gin_flags.read(arguments)
    )
    print(*files, sep="\n")
