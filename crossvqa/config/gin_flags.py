"""T5X's flags for gin.

They are spelled here and not in `cli/`, since `launch` also reads them from the command line that
it starts on a pod.
"""

import argparse
import re
from collections.abc import Sequence
from typing import Any

_GIN_SYNTAX = re.compile(r"""[@%'"\[({].*|True|False|None""", re.S)
_NUMBER = re.compile(r"-?\.?\d[\d_]*\.?\d*([eE][-+]?\d+)?")


def expand(arguments: Sequence[str]) -> list[str]:
    """Rewrites T5X's `--gin.NAME=VALUE` as a binding, up to any `--`.

    >>> expand(["--gin.TRAIN_STEPS=5", "--gin.MODEL_DIR=/tmp/m"])
    ['--gin_bindings=TRAIN_STEPS = 5', "--gin_bindings=MODEL_DIR = '/tmp/m'"]
    """
    expanded: list[str] = []
    for place, argument in enumerate(arguments):
        if argument == "--":
            return [*expanded, *arguments[place:]]
        if match := re.fullmatch(r"--gin\.([^=]+)=(.*)", argument, re.S):
            name, value = match.groups()
            # A shell eats the quotes that gin wants around a name or a path.
            is_name = name.endswith(("_DIR", "_PATH", "_NAME"))
            is_literal = _GIN_SYNTAX.fullmatch(value) or (_NUMBER.fullmatch(value) and not is_name)
            argument = f"--gin_bindings={name} = {value if is_literal else repr(value)}"
        expanded.append(argument)
    return expanded


def add(parser: argparse.ArgumentParser) -> None:
    """Adds the flags to a command's parser."""
    group = parser.add_argument_group("gin", "--gin.NAME=VALUE sets one macro or parameter.")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    group.add_argument(
        "--gin_file", metavar="FILE", help="may be repeated; later files win", **repeated
    )
    group.add_argument(
        "--gin_bindings", metavar="BINDING", help="a line of gin; it wins over files", **repeated
    )
    group.add_argument(
        "--gin_search_paths", metavar="DIR,...", help="where to find gin files", **repeated
    )


def read(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the parsed flags as the arguments of a command's function."""
    return {
        "gin_files": arguments.gin_file,
        "gin_bindings": arguments.gin_bindings,
        "gin_search_paths": [p for paths in arguments.gin_search_paths for p in paths.split(",")],
    }
