"""Train one model from gin files."""

import argparse

import crossvqa
from crossvqa.cli import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_job(parser)


def call(arguments: argparse.Namespace) -> None:
    trained = crossvqa.train(data_dir=arguments.data_dir, **flags.gin(arguments))
    print("The best checkpoint is {model_dir}/checkpoint_{best_step}".format(**trained))
