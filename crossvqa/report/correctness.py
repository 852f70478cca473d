"""What the checker did to each split, and what a split's reader should be warned of."""

from collections.abc import Iterator, Mapping
from typing import Any

from crossvqa.errors import list_some
from crossvqa.generation.candidates import BY_FEATURES
from crossvqa.report import charts
from crossvqa.report.section import Chart, Section, Table

# By name, each split's summary.
Splits = Mapping[str, Mapping[str, Any]]

# The word lists fit a split badly if they remove more than this percentage of what reaches them.
_MOST_REMOVED = 75
# Points by which held-out questions may fall short of the fitted curve.
_TOLERANCE = 5


def build_sections(splits: Splits) -> list[Section]:
    """Returns the report's section on the checks, or none if there is nothing to say."""
    curves = {
        source: {int(share): right for share, right in found["curve"].items()}
        for source, found in _get_calibrations(splits).items()
    }
    title = "Correctness against share kept, on people's questions"
    caption = "The checker keeps the answers of which it is surest, so fewer are more often right."
    chart = Chart("curve", title, caption)
    figures = [charts.draw_lines(chart, curves, "% kept", "% right")] if curves else []
    found, notes = build_tables(splits), list_split_warnings(splits)
    title = "Checks of the answers"
    return [Section("correctness", title, found, figures, notes=notes)] if found or notes else []


def build_tables(splits: Splits) -> list[Table]:
    """Returns the tables of what the checker kept, and of how it did on people's questions."""
    rows = [
        [
            f"{name} (thin)" if check["thin"] else name,
            splits[name]["statistics"]["questions"],
            check["kept_percent"],
            check["calibration"] and check["calibration"]["source"],
            check["guessed_percent"],
            check["with_caption"],
        ]
        for name, check in _get_checks(splits).items()
    ]
    headers = ["split", "pairs", "kept %", "calibrated on"]
    headers += ["right with a blank image %", "with a caption"]
    by_split = Table("checked", "What the checker kept", headers, rows, digits=0)
    rows = [
        [
            source,
            *(found[key] for key in ("questions", "kept_percent")),
            *(found["held_out"][key] for key in ("questions", "stated", "correctness")),
        ]
        for source, found in _get_calibrations(splits).items()
    ]
    headers = ["source", "questions", "kept %", "held out and kept", "fitted %", "right %"]
    by_source = Table("calibration", "The checker on people's questions", headers, rows, digits=0)
    return [table for table in (by_split, by_source) if table.rows]


def list_split_warnings(splits: Splits) -> list[str]:
    """Returns what a reader of the splits should know before trusting them."""
    return [*_warn_of_calibrations(splits), *_warn_of_checks(splits), *_warn_of_word_lists(splits)]


def _get_checks(splits: Splits) -> dict[str, Any]:
    return {name: split["check"] for name, split in splits.items() if split["check"]}


def _get_calibrations(splits: Splits) -> dict[str, Any]:
    found = (check["calibration"] for check in _get_checks(splits).values())
    return {one["source"]: one for one in found if one}


def _warn_of_calibrations(splits: Splits) -> Iterator[str]:
    for source, found in _get_calibrations(splits).items():
        held_out = found["held_out"]
        if not found["reached"]:
            yield (
                f"The checker cannot reach {found['wanted']:g}% on {source}: even the tenth of "
                f"people's questions that it is surest of is {found['curve']['10']:.0f}% right. "
                "Try a stronger `writer` or `checker`, or correct a sample with `crossvqa review`."
            )
        elif held_out["questions"] and (
            held_out["correctness"]["value"] < held_out["stated"] - _TOLERANCE
        ):
            yield (
                f"On held-out questions of {source}, {held_out['correctness']['value']:.0f}% were "
                f"right where the threshold was set for {held_out['stated']:.0f}%. Raise "
                "Generation.calibration_questions."
            )


def _warn_of_checks(splits: Splits) -> Iterator[str]:
    checks = _get_checks(splits)
    if thin := [name for name, check in checks.items() if check["thin"]]:
        yield (
            f"Thin, with fewer pairs than images: {list_some(thin, 20)}. Either the style has "
            "little to ask about those images, or the model cannot answer it there."
        )
    if failed := sum(check["failed_calls"] for check in checks.values()):
        yield f"{failed:,} calls failed, and their pairs are missing. The same command asks again."
    if checks and not _get_calibrations(splits):
        yield (
            "There was too little to calibrate on, so the checker's threshold ignores "
            "`correctness`. Give a source 30 questions with images and people's answers."
        )


def _warn_of_word_lists(splits: Splits) -> Iterator[str]:
    shares = []
    for name, split in splits.items():
        first, second = (split["removed_percent"].get(rule, 0) for rule in BY_FEATURES)
        if (removed := first + (100 - first) * second / 100) > _MOST_REMOVED:
            shares.append(f"{removed:.0f}% in {name}")
    if shares:
        yield (
            "`ungrounded` and `unsupported` know only simple English questions about everyday "
            f"photographs. Of what reached them, they removed {list_some(shares, 20)}. "
            "A `checker` takes their place."
        )
