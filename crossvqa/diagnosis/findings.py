"""What a diagnosis found, in sentences."""

from collections.abc import Iterator, Mapping
from typing import Any

from crossvqa.data.splits import split_name
from crossvqa.diagnosis.real_drop import largest
from crossvqa.errors import first_few
from crossvqa.metrics.intervals import excludes_zero, spelled

Result = Mapping[str, Any]

CAUSES = {
    "image": "for the images",
    "language": "for the questions",
    "both": "for the images and questions together",
    "answerability": "for its share of unanswerable questions",
    "unexplained": "unexplained",
}
_BOUNDED = {
    "real": "the real drop",
    "total": "the generated drop",
    "image": "the images' part",
    "language": "the questions' part",
}
# Between two groups' shares of failed questions.
_UNEVEN_FAILURES = 0.02
_SLICES_SAID = 3


def findings(result: Result) -> list[str]:
    """Sentences on each foreign source, after any on which its own questions tell another story."""
    found = [
        sentence
        for source in foreign_sources(result)
        for make in (_drop, _empty, uneven_failures)
        if (sentence := make(result, source))
    ]
    return [*_disagreements(result), *(found or [_overall(result)]), *_slices(result)]


def foreign_sources(result: Result) -> list[str]:
    names = [split[key] for split in _grid(result).values() for key in ("image_source", "style")]
    return [name for name in dict.fromkeys([*names, *result["real"]]) if name != result["home"]]


def _overall(result: Result) -> str:
    """Without the home's images, other images still show what another style costs."""
    if not (drop := result["shift"]["language"]):
        return f"No shift from {result['home']} can be measured: it has nothing to compare with."
    return (
        f"Questions in other styles than that of {result['home']} cost {result['name']} "
        f"{spelled(drop)} points on the same images."
    )


def _disagreements(result: Result) -> Iterator[str]:
    for source, real in result["real"].items():
        if excludes_zero(real["excess"]):
            generated = spelled(result["shift"]["by_source"][source]["total"])
            yield (
                f"The generated questions do not reproduce the real drop on {source}, so the "
                f"attribution may miss the real failure: they show a drop of {generated}."
            )


def _drop(result: Result, source: str) -> str | None:
    real, generated = result["real"].get(source, {}), result["shift"]["by_source"].get(source, {})
    if parts := real.get("parts"):
        *first, last = (f"{spelled(part)} {CAUSES[name]}" for name, part in parts.items() if part)
        start = _start(result, source, real["drop"])
        return f"{start} on its own questions: {', '.join(first)}, and {last}.{_ranking(real)}"
    if not generated.get("total"):
        has_drop = real.get("drop")
        return f"{_start(result, source, real['drop'])} on its own questions." if has_drop else None
    start, image, language = (
        _start(result, source, generated["total"]),
        *map(generated.get, ("image", "language")),
    )
    if image and language:
        return (
            f"{start}: {spelled(image)} for the images and {spelled(language)} for the questions."
        )
    if image or language:
        return f"{start}. Only the {'images' if image else 'questions'} differ."
    return f"{start}."


def _start(result: Result, source: str, drop: dict[str, float]) -> str:
    what = "loses" if drop["value"] > 0 else "does better than at home, a drop of"
    what = what if excludes_zero(drop) else "shows no clear drop, at"
    return f"On {source}, {result['name']} {what} {spelled(drop)} points"


def _ranking(real: Result) -> str:
    parts = real["parts"]
    if not (parts["image"] and parts["language"] and excludes_zero(real["drop"])):
        return ""
    if real["costlier"]:
        return f" The {'images' if real['costlier'] == 'image' else 'questions'} cost more."
    if largest(parts) == "unexplained":
        return " The largest part is unexplained, so the two shifts are not ranked."
    return " Neither shift clearly costs more."


def _empty(result: Result, source: str) -> str | None:
    empty = [name for name, split in _splits_of(result, source).items() if not split["questions"]]
    if not empty:
        return None
    return (
        f"The drop on {source} cannot be divided between images and questions, since there are no "
        f"pairs in {first_few(empty)}."
    )


def uneven_failures(result: Result, source: str) -> str | None:
    names = (name for name in (result["home"], source) if name in result["real"])
    real = {f"the real questions of {name}": result["real"][name] for name in names}
    uneven: dict[str, float] = {}
    for groups in (_splits_of(result, source), real):
        shares = {n: g["failed"] / g["questions"] for n, g in groups.items() if g["questions"]}
        least, most = min(shares.values(), default=0), max(shares.values(), default=0)
        if most - least > _UNEVEN_FAILURES or most == 1:
            uneven |= {name: shares[name] for name in sorted(shares, key=lambda n: -shares[n])}
    if not (uneven and (bounds := result["bounds"].get(source))):
        return None
    failed = first_few(f"{share:.0%} of {name}" for name, share in uneven.items() if share)
    ends = (f"{_BOUNDED[k]} from {b['low']:z.1f} to {b['high']:z.1f}" for k, b in bounds.items())
    return (
        f"{result['name']} gave no answer to {failed}. Those are left out, which can hide a drop "
        f"on {source}. Counted as all right or all wrong, they put {', '.join(ends)}."
    )


def _slices(result: Result) -> list[str]:
    forms = {"opening": 'questions that start "{}"', "kind": "{} questions"}
    each = [
        f"{forms[one['by']].format(one['name'])} in {one['split']}, {spelled(one['cost'])}"
        for one in result["slices"]["named"][:_SLICES_SAID]
    ]
    return [f"The slices that cost most points: {'; '.join(each)}."] * bool(each)


def _grid(result: Result) -> Result:
    return {} if result["estimator"] == "real" else result["splits"]


def _splits_of(result: Result, source: str) -> dict[str, Result]:
    """Those on which a source's drop rests."""
    both, grid = (result["home"], source), _grid(result)
    return {name: grid[name] for p in both for s in both if (name := split_name(p, s)) in grid}
