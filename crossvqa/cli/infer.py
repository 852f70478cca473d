"""Write a checkpoint's predictions on a task or mixture."""

import argparse

import crossvqa
from crossvqa.cli import flags
from crossvqa.config import gin_flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_job(parser)
    parser.add_argument("--shard_id", type=int, default=0, help="which of NUM_SHARDS to write")


def call(arguments: argparse.Namespace) -> None:
    files = crossvqa.infer(
        data_dir=arguments.data_dir, shard_id=arguments.shard_id, **gin_flags.read(arguments)
    )
    print(*files, sep="\n")
