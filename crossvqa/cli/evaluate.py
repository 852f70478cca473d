"""Measure a checkpoint on a task or mixture."""

import argparse
import json

import crossvqa
from crossvqa.cli import flags
from crossvqa.config import gin_flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_job(parser)


def call(arguments: argparse.Namespace) -> None:
    metrics = crossvqa.evaluate(data_dir=arguments.data_dir, **gin_flags.read(arguments))
    print(json.dumps(metrics, indent=1))
