"""Train and measure the rows of a paper's table, on a run's data."""

import argparse
import json
from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

import crossvqa
from crossvqa import gin_flags
from crossvqa.cli import flags

_HEADERS = "B1 B4 M R S C QS QI AS AI OC".split()


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=["generator"])
    parser.add_argument("run", metavar="RUN", help="a finished run")
    parser.add_argument("--rows", nargs="+", default=[], metavar="ROW", help="default: all")
    parser.add_argument("--json", action="store_true")
    gin_flags.add(parser)
    flags.add_hosts(parser)


def call(arguments: argparse.Namespace) -> None:
    options = gin_flags.read(arguments)
    result = crossvqa.study(arguments.name, arguments.run, rows=arguments.rows, **options)
    print(json.dumps(result) if arguments.json else format_study(result))


def format_study(result: Mapping[str, Any]) -> str:
    home, examples, lines = result["home"], result["examples"], []
    for row in result["rows"]:
        name = [row["name"], "yes" if row["pre_training"] else "no"]
        guessed = "predicted" if row["controls"] == "true" else "none"
        lines.append([*name, row["controls"], home, *_cells(row["figures"])])
        lines += [["", "", guessed, s, *_cells(figures)] for s, figures in row["predicted"].items()]
        lines += [["", "", "", "the paper", *_cells(row["paper"])]] * bool(row["paper"])
    headers = ["model", "pre-trained", "controls", "pictures", *_HEADERS]
    missing = {
        name: why for row in result["rows"] for name, why in row["figures"]["missing"].items()
    }
    return "\n".join(
        [
            f"Table 3: trained on {home} for {result['steps']:,} steps.",
            "A true prefix gives away two words of the question.",
            tabulate(lines, headers, floatfmt=".2f", missingval="-"),
            *(f"{name} is missing: {why}." for name, why in missing.items()),
            "\nTable 6: Jensen-Shannon divergence in bits, beside its sampling floor.",
            tabulate(result["divergence"], "keys", floatfmt=".3f", missingval="-"),
            "\nTable 9: questions and answers that the last row invented.",
            *examples["invented_questions"],
            ", ".join(examples["invented_answers"]),
            "\nFigure 4: IA2QA without and with pre-training.",
            tabulate(examples["pre_training"], "keys", disable_numparse=True),
        ]
    )


def _cells(figures: Mapping[str, Any]) -> list[float | None]:
    from crossvqa.studies.generator_rows import FIGURES, NUM_SCALED

    values = [figures.get(name) for name in FIGURES]
    return [v and v * (100 if place < NUM_SCALED else 1) for place, v in enumerate(values)]
