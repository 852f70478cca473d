"""Results as text."""

import textwrap
from collections.abc import Mapping
from typing import Any

from tabulate import tabulate


def format_summary(summary: Mapping[str, Any]) -> str:
    sections = [
        format_splits(summary),
        _format_image_use(summary),
        _format_truth(summary),
        _format_diagnosis(summary),
    ]
    return "\n" + "\n\n".join(filter(None, sections))


def format_splits(summary: Mapping[str, Any]) -> str:
    from crossvqa.report import correctness

    splits = summary["splits"]
    models = {split["filter_model"] for split in splits.values()} - {None}
    titles = {
        "statistics": "The splits (the paper's Table 4):",
        "removed_percent": "The percentage that each filter removed of what reached it:",
    }
    sections = []
    for key, title in titles.items():
        rows = [{"split": name} | split[key] for name, split in splits.items()]
        headers = {
            name: name.replace("_", " ").replace("percent", "%") for row in rows for name in row
        }
        sections.append(f"{title}\n{tabulate(rows, headers, intfmt=',', floatfmt='.0f')}")
    warning = "{} keeps the questions that it finds easy, which can hide an image shift."
    sections += [table.to_text() for table in correctness.build_tables(splits)]
    sections += [f"Warning: {text}" for text in summary["warnings"]]
    return "\n\n".join([*sections, *map(warning.format, models)])


def format_plan(plan: Mapping[str, Any]) -> str:
    def format_time(stage: Mapping[str, Any]) -> list[str]:
        if stage["hours"] is None:
            return ["not estimated", ""]
        return [f"{x:{'.2g' if x < 1 else ',.1f'}}" for x in (stage["hours"], stage["chip_hours"])]

    rows = [
        [name, stage["work"], *format_time(stage), stage["bound"] or ""]
        for name, stage in plan["stages"].items()
    ]
    table = tabulate(
        [*rows, ["in all", "", *format_time(plan), ""]],
        ["stage", "work", "hours", "chip-hours", "bound by"],
        colalign=["left", "left", "right", "right", "left"],
        disable_numparse=True,
    )
    notes = (
        textwrap.fill(f"- {text}", 100, subsequent_indent="  ") for text in plan["assumptions"]
    )
    sizes = [_format_sizes(plan)] if plan["models"] else []
    return "\n\n".join([*sizes, table, "\n".join(["The hours assume this:", *notes])])


def _format_sizes(plan: Mapping[str, Any]) -> str:
    lines = {
        "Mesh, data x model": lambda m: "{data} x {model}".format(**m["mesh"]),
        "Batch": lambda m: f"{m['batch_size']:,}",
        "Parameters": lambda m: f"{m['parameters']:,}",
        "Memory a chip, estimated": lambda m: f"{m['bytes_per_chip'] / 1e9:,.2f} GB",
        "  and for features, at most": lambda m: f"{m['store_bytes_per_chip'] / 1e9:,.2f} GB",
        "  which hold, in images": lambda m: f"{m['images_on_devices']:,}",
        "FLOPs a step": lambda m: f"{m['flops_per_step']:.3g}",
        "FLOPs a decoded batch": lambda m: f"{m['flops_per_decode']:.3g}",
        "Examples/s, estimated": lambda m: f"{m['examples_per_second']:,}",
        "  input a host, if streamed": lambda m: (
            f"{m['input_bytes_per_second_per_host'] / 1e6:,.0f} MB/s"
        ),
    }
    models = plan["models"]
    rows = [[name, *map(show, models.values())] for name, show in lines.items()]
    align = ["left", *["right"] * len(models)]
    table = tabulate(
        rows, ["", *models], colalign=align, disable_numparse=True, preserve_whitespace=True
    )
    title = "{tpu_type}: {chips} chips of {0:.1f} GB on {hosts} hosts. The steps lower for it."
    tight = [
        f"Warning: the {name} leaves less room than that for features; lower "
        "Partitioning.store_memory_gb."
        for name, m in models.items()
        if m["bytes_per_chip"] + m["store_bytes_per_chip"] > plan["chip_memory"]
    ]
    return "\n".join([title.format(plan["chip_memory"] / 1e9, **plan), table, *tight])


def _format_image_use(summary: Mapping[str, Any]) -> str:
    rows = [
        [name, use["questions"], use["right_image"], use["other_image"], _format_gain(use)]
        for name, use in summary["generator"].items()
    ]
    headers = ["val of", "questions", "right image", "another image", "lower by"]
    table = tabulate(rows, headers, floatfmt=".3f", intfmt=",")
    return f"The generator's loss on question tokens, given true controls:\n{table}" if rows else ""


def _format_gain(use: Mapping[str, float]) -> str:
    return f"{1 - use['right_image'] / use['other_image']:.1%}"


def _format_truth(summary: Mapping[str, Any]) -> str:
    rows = [[name, *judged.values()] for name, judged in summary.get("truth", {}).items()]
    table = tabulate(rows, ["split", "right answers %", "in style %"], floatfmt=".1f")
    return f"The splits, judged by the scenes' truth:\n{table}" if rows else ""


def _format_diagnosis(summary: Mapping[str, Any]) -> str:
    from crossvqa.report.diagnosis_tables import tabulate_models

    report = f"The report: {summary['report']}"
    if not summary["results"]:
        return f"`crossvqa diagnose` tests a model on these splits.\n\n{report}"
    result, table = summary["results"]["classifier"], tabulate_models(summary["results"])
    return "\n\n".join([table.to_text(), format_findings(result), report])


def format_findings(result: Mapping[str, Any]) -> str:
    return "\n".join([*result["findings"], *(f"Note: {note}" for note in result["warnings"])])


def format_calls(dry_run: Mapping[str, Any]) -> str:
    lines = {
        "calls": "Calls to {model}: {calls:,}, for {questions:,} questions less those cached.",
        "altered_calls": "Of those calls, {altered_calls:,} are about altered images.",
        "prompt_tokens": "Prompt tokens: about {prompt_tokens:,}, counting images as GPT-4o does.",
        "max_completion_tokens": "Completion tokens: at most {max_completion_tokens:,}.",
        "max_twin_calls": "Up to {max_twin_calls:,} more calls for twins; --no_twins saves them.",
        "max_judge_calls": "Up to {max_judge_calls:,} calls to the judge.",
    }
    shown = [
        line.format(**dry_run) for key, line in lines.items() if dry_run[key] or key == "calls"
    ]
    if dry_run["calls"] and not dry_run["max_completion_tokens"]:
        shown.append("Completion tokens have no limit without --max_tokens.")
    return "\n".join(shown)
