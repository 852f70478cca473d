"""The tables of a review."""

from collections.abc import Mapping
from typing import Any

from crossvqa.report.section import Table

_RATES = {"question_relevance": "relevant %", "answer_correctness": "right %"}
_WEAK = 30  # The paper's Table 5 names the categories with fewer right answers.


def build_tables(result: Mapping[str, Any]) -> list[Table]:
    """Returns the tables of people's verdicts, and then those of any model's."""
    tables = _tabulate_verdicts(result, "review", f"Judged by people ({result['reviewers']})")
    if answered := result["answered"]:
        title = "Answers that people gave to the sources' own questions"
        tables.append(Table("answered", title, ["source", "answered"], list(answered.items())))
    if labelled := result["model_labelled"]:
        tables += _tabulate_verdicts(
            labelled, "model_labelled", "Model-labelled, and used in no figure"
        )
    return tables


def _tabulate_verdicts(result: Mapping[str, Any], name: str, by: str) -> list[Table]:
    splits = {key: split for key, split in result["splits"].items() if split["reviewed"]}
    headers = ["reviewed", *_RATES.values()]
    tables = [
        Table(
            f"{name}_splits",
            f"{by}: relevant questions, and right answers among them (the paper's Table 5)",
            ["split", *headers, "validated", f"categories under {_WEAK}% right"],
            [
                [key, *_list_rates(s), s["validated"], _name_weak_categories(s)]
                for key, s in splits.items()
            ],
        ),
        Table(
            f"{name}_novelty",
            f"{by}: questions seen and unseen in training (the paper's Table 10)",
            ["split", "questions", *headers],
            [
                [key, group, *_list_rates(split[group])]
                for key, split in splits.items()
                for group in ("seen", "unseen")
                if split.get(group, {}).get("reviewed")
            ],
        ),
        Table(
            f"{name}_categories",
            f"{by}: by category",
            ["category", *headers],
            [[category, *_list_rates(rates)] for category, rates in result["categories"].items()],
        ),
        Table(
            f"{name}_agreement",
            f"{by}: agreement between reviewers",
            ["on", "questions", "pairs that agree %", "Fleiss' kappa"],
            [
                [on, *found.values()]
                for on, found in result["agreement"].items()
                if found["questions"]
            ],
            digits=2,
        ),
    ]
    return [table for table in tables if table.rows]


def _list_rates(rates: Mapping[str, Any]) -> list[Any]:
    return [rates[key] for key in ("reviewed", *_RATES)]


def _name_weak_categories(split: Mapping[str, Any]) -> str:
    rates = ((name, found["answer_correctness"]) for name, found in split["categories"].items())
    return ", ".join(name for name, rate in rates if rate and rate["value"] < _WEAK)
