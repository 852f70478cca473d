"""Train one model from gin files."""

import argparse

import crossvqa
from crossvqa.cli import flags
from crossvqa.config import gin_flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_job(parser)
    flags.add_profile(parser)


def call(arguments: argparse.Namespace) -> None:
    trained = crossvqa.train(data_dir=arguments.data_dir, **gin_flags.read(arguments))
    print("The best checkpoint is {model_dir}/checkpoint_{best_step}".format(**trained))
