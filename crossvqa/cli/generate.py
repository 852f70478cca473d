"""Write splits for new images, in every style that a run learned."""

import argparse

import crossvqa
from crossvqa.cli import flags
from crossvqa.cli.summary import format_splits


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a finished run")
    flags.add_sources(parser)
    flags.add_generation(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="gets DIR/splits")
    parser.add_argument("--data_dir", help="share features here (default: under DIR)")
    parser.add_argument("--num_shards", type=int, default=1, help="jobs that share the work")
    parser.add_argument("--shard_id", type=int, default=0, help="which of them this is")


def call(arguments: argparse.Namespace) -> None:
    summary = crossvqa.generate(
        arguments.run,
        out=arguments.out,
        data_dir=arguments.data_dir,
        shard_id=arguments.shard_id,
        num_shards=arguments.num_shards,
        **flags.generation(arguments),
        **flags.sources(arguments),
    )
    print(format_splits(summary) if summary["splits"] else "The splits await the other shards.")
