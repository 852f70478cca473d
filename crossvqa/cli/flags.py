"""Flags that several commands share."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

Parser = argparse.ArgumentParser

_GIN_SYNTAX = re.compile(r"""[@%'"\[({].*|True|False|None""", re.S)
_NUMBER = re.compile(r"-?\.?\d[\d_]*\.?\d*([eE][-+]?\d+)?")


def expand_gin_flags(arguments: Sequence[str]) -> list[str]:
    """Rewrites T5X's `--gin.NAME=VALUE` as a binding.

    >>> expand_gin_flags(["--gin.TRAIN_STEPS=5", "--gin.MODEL_DIR=/tmp/m"])
    ['--gin_bindings=TRAIN_STEPS = 5', "--gin_bindings=MODEL_DIR = '/tmp/m'"]
    """
    expanded = []
    for argument in arguments:
        if match := re.fullmatch(r"--gin\.([^=]+)=(.*)", argument, re.S):
            name, value = match.groups()
            # A shell eats the quotes that gin wants around a name or a path.
            is_name = name.endswith(("_DIR", "_PATH", "_NAME"))
            is_literal = _GIN_SYNTAX.fullmatch(value) or (_NUMBER.fullmatch(value) and not is_name)
            argument = f"--gin_bindings={name} = {value if is_literal else repr(value)}"
        expanded.append(argument)
    return expanded


def add_gin(parser: Parser) -> None:
    group = parser.add_argument_group("gin", "--gin.NAME=VALUE sets one macro or parameter.")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    group.add_argument("--gin_file", metavar="FILE", help="later files win", **repeated)
    group.add_argument("--gin_bindings", metavar="BINDING", help="wins over files", **repeated)
    group.add_argument("--gin_search_paths", metavar="DIR,...", help="for gin files", **repeated)


def gin(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "gin_files": arguments.gin_file,
        "gin_bindings": arguments.gin_bindings,
        "gin_search_paths": [p for paths in arguments.gin_search_paths for p in paths.split(",")],
    }


def add_job(parser: Parser) -> None:
    parser.add_argument("--data_dir", help="what `prepare` filled (default: $CROSSVQA_DATA_DIR)")
    add_gin(parser)


def add_columns(parser: Parser) -> None:
    _add_pairs(parser, "--column", "NAME=HEADER", "a table's own header, as in question=Text")


def add_sources(parser: Parser) -> None:
    _add_pairs(parser, "--source", "NAME=PATH", "a folder or file; repeat a name to add", True)
    _add_pairs(parser, "--features", "NAME=PATH", "bottom-up TSV files in place of the featurizer")
    add_columns(parser)
    parser.add_argument(
        "--recipe", help="small, base or paper (default: small on a CPU, base on an accelerator)"
    )
    add_gin(parser)


def sources(arguments: argparse.Namespace) -> dict[str, Any]:
    return gin(arguments) | {
        "sources": _grouped(arguments.source),
        "features": _grouped(arguments.features),
        "columns": dict(arguments.column),
        "recipe": arguments.recipe,
    }


def _add_pairs(parser: Parser, flag: str, form: str, text: str, required: bool = False) -> None:
    def pair(argument: str) -> tuple[str, str]:
        name, _, value = argument.partition("=")
        if not name or not value:
            raise argparse.ArgumentTypeError(f"{argument!r} is not {form}")
        return name, value

    parser.add_argument(
        flag, type=pair, action="append", default=[], metavar=form, help=text, required=required
    )


def _grouped(pairs: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    return {name: [path for other, path in pairs if other == name] for name, _ in pairs}
