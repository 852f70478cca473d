"""What a diagnosis found, in sentences."""

from crossvqa.data.splits import name_split
from crossvqa.diagnosis.cause_findings import describe_causes, get_drop
from crossvqa.diagnosis.division import Result
from crossvqa.diagnosis.question_set import MIN_IMAGES
from crossvqa.diagnosis.real_drop import load_ways
from crossvqa.errors import join_words, list_some
from crossvqa.metrics.intervals import excludes_zero, format_interval
from crossvqa.vision.flaws import FLAWS

PARTS = {
    "answerability": "for its share of unanswerable questions",
    "image": "for the images",
    "language": "for the questions",
    "both": "for the images and questions together",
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
# An accuracy under this is no working model's.
_HARDLY_ANY = 2


def list_findings(result: Result) -> list[str]:
    """Returns, for each foreign source, its drop and what its parts rest on; then the causes."""
    steps = (
        _describe_drop,
        describe_traffic,
        _describe_unanswerable,
        _describe_flaws,
        explain_evidence,
        _advise,
        describe_uneven_failures,
    )
    sources = list_foreign_sources(result)
    found = [step(result, source) for source in sources for step in steps]
    found.append(describe_traffic(result, result["home"]))
    if not any(found):
        found.append(_describe_overall(result))
    for source in sources:
        if result["real"].get(source, {}).get("drop") or not find_small_splits(result, source):
            found += describe_causes(result, source)
    return [sentence for sentence in (_describe_broken(result), *found) if sentence]


def state_headline(result: Result) -> str:
    """Says what matters most in a result: its largest drop, and which side costs more of that."""
    if broken := _describe_broken(result):
        return broken
    drops = {source: get_drop(result, source) for source in list_foreign_sources(result)}
    if not (known := {source: drop for source, drop in drops.items() if drop}):
        said = (describe_traffic(result, source) for source in (*drops, result["home"]))
        return next(filter(None, said), None) or _describe_overall(result)
    source = max(known, key=lambda source: known[source]["low"])
    real, start = result["real"].get(source, {}), _begin_sentence(result, source, known[source])
    if not real.get("drop"):
        return f"{start} on generated questions."
    if not excludes_zero(real["drop"]):
        return f"{start}."
    if _has_even_references(result, source):
        return f"{start}.{_rank_sides(real)}"
    at_home, abroad = (result["real"][n]["accuracy"]["value"] for n in (result["home"], source))
    return f"{start}, from {at_home:.1f} on {result['home']} to {abroad:.1f}.{_rank_sides(real)}"


def get_splits(result: Result) -> Result:
    """Returns the grid's splits. Without a grid, a result's `splits` only repeats its `real`."""
    return {} if result["estimator"] == "real" else result["splits"]


def list_foreign_sources(result: Result) -> list[str]:
    """Returns every source and style of a result but its home."""
    names = [
        split[key] for split in get_splits(result).values() for key in ("image_source", "style")
    ]
    return [name for name in dict.fromkeys([*names, *result["real"]]) if name != result["home"]]


def rests_on_grid(result: Result) -> bool:
    """Says whether any finding comes from the generated questions."""
    real = [result["real"].get(source, {}) for source in list_foreign_sources(result)]
    on_grid = [name for name, way in load_ways().items() if way.uses_grid]
    is_used = any(not own.get("drop") or own["evidence"] in on_grid for own in real)
    return bool(get_splits(result)) and (is_used or not real)


def find_small_splits(result: Result, source: str) -> list[str]:
    """Returns the splits that are too small to divide a source's generated drop with."""
    return [name for name, s in _select_splits(result, source).items() if s["images"] < MIN_IMAGES]


def explain_evidence(result: Result, source: str) -> str | None:
    """Says what divided a source's real drop, or why nothing could, and what else agrees."""
    real, ways = result["real"].get(source, {}), load_ways()
    if not real.get("drop"):
        return None
    divisions = real["divisions"]
    used = divisions.get(real["evidence"])
    if not used or used["obstacle"]:
        reasons = "; ".join(one["obstacle"] for one in divisions.values())
        which = "The rest of the" if used or real["parts"]["answerability"] else "The"
        return f"{which} drop on {source} cannot be divided: {reasons}."
    way = ways[real["evidence"]]
    said = way.explain(result, source)
    if not (agreement := real["agreement"]):
        return said
    if way.uses_grid:
        other = agreement["evidence"]
    else:
        other = next(
            name for name, one in divisions.items() if ways[name].uses_grid and one["image"]
        )
    return (
        f"{said} By {ways[other].subject}, the images cost "
        f"{format_interval(divisions[other]['image'])}, "
        f"which {'agrees' if agreement['agree'] else 'does not agree'}."
    )


def describe_ways() -> str:
    """Says in a few words what each way of dividing a drop does."""
    return join_words([f"{name} {way.gloss}" for name, way in load_ways().items()])


def describe_uneven_failures(result: Result, source: str) -> str | None:
    """Says how far a source's drop could move, if some questions failed more than others."""
    names = (name for name in (result["home"], source) if name in result["real"])
    real = {f"the real questions of {name}": result["real"][name] for name in names}
    uneven: dict[str, float] = {}
    for groups in (_select_splits(result, source), real):
        shares = {n: g["failed"] / g["questions"] for n, g in groups.items() if g["questions"]}
        least, most = min(shares.values(), default=0), max(shares.values(), default=0)
        if most - least > _UNEVEN_FAILURES or most == 1:
            uneven |= {name: shares[name] for name in sorted(shares, key=lambda n: -shares[n])}
    if not (uneven and (bounds := result["bounds"].get(source))):
        return None
    failed = list_some(f"{share:.0%} of {name}" for name, share in uneven.items() if share)
    ends = (f"{_BOUNDED[k]} from {b['low']:z.1f} to {b['high']:z.1f}" for k, b in bounds.items())
    return (
        f"{result['name']} could not be asked {failed}. Those are left out, which can hide a drop "
        f"on {source}. Counted as all right or all wrong, they put {', '.join(ends)}."
    )


def _describe_overall(result: Result) -> str:
    """Without the home's images, other images still show what another style costs."""
    if not (drop := result["shift"]["language"]):
        return f"No shift from {result['home']} can be measured: it has nothing to compare with."
    return (
        f"Questions in other styles than that of {result['home']} cost {result['name']} "
        f"{format_interval(drop)} points on the same images."
    )


def _describe_drop(result: Result, source: str) -> str | None:
    real = result["real"].get(source, {})
    if not real.get("drop"):
        return _describe_generated_drop(result, source)
    start = f"{_begin_sentence(result, source, real['drop'])} on its own questions"
    if not (real["evidence"] or real["parts"]["answerability"]):
        return f"{start}."
    said = PARTS if real["parts"]["language"] else PARTS | {"image": "for the images' flaws"}
    parts = [
        f"{format_interval(part)} {said[name]}" for name, part in real["parts"].items() if part
    ]
    return f"{start}: {join_words(parts)}.{_rank_sides(real)}"


def _describe_generated_drop(result: Result, source: str) -> str | None:
    generated = result["shift"]["by_source"].get(source, {})
    small = find_small_splits(result, source)
    undivided = (
        f"The drop on {source} cannot be divided, since there are under {MIN_IMAGES} images in "
        f"{list_some(small, 4)}."
    )
    if not generated.get("total"):
        is_empty = any(not result["splits"][name]["questions"] for name in small)
        return undivided if is_empty else None
    start = _begin_sentence(result, source, generated["total"])
    image, language = generated.get("image"), generated.get("language")
    if small:
        return f"{start} on generated questions. {undivided}"
    if image and language:
        return (
            f"{start}: {format_interval(image)} for the images and "
            f"{format_interval(language)} for the questions."
        )
    if image or language:
        return f"{start}. Only the {'images' if image else 'questions'} differ."
    return f"{start}."


def _begin_sentence(result: Result, source: str, drop: dict[str, float]) -> str:
    if not excludes_zero(drop):
        what = "shows no clear drop, at"
    elif drop["value"] > 0:
        what = "loses"
    else:
        what = "does better than at home, a drop of"
    return f"On {source}, {result['name']} {what} {format_interval(drop)} points"


def _rank_sides(real: Result) -> str:
    if not excludes_zero(real["drop"]):
        return ""
    if real["costlier"]:
        return f" The {'images' if real['costlier'] == 'image' else 'questions'} cost more."
    return " Neither shift clearly costs more." if real["parts"]["language"] else ""


def _describe_unanswerable(result: Result, source: str) -> str | None:
    cost = (result["real"].get(source, {}).get("parts") or {}).get("answerability")
    # The shares among the answers about traffic are not those of the traffic.
    if not (cost and excludes_zero(cost)) or result["real"][source]["traffic"]:
        return None
    kinds = {name: result["real"][name]["kinds"] for name in (source, result["home"])}
    shares = {
        name: own.get("unanswerable", {}).get("questions", 0)
        / sum(kind["questions"] for kind in own.values())
        for name, own in kinds.items()
    }
    more, fewer = sorted(shares, key=shares.__getitem__, reverse=True)
    return (
        f"{shares[more]:.0%} of the questions of {more} are unanswerable, against "
        f"{shares[fewer]:.0%} in {fewer}, and {result['name']} scores "
        f"{format_interval(kinds[more]['unanswerable']['accuracy'])} on them."
    )


def _describe_flaws(result: Result, source: str) -> str | None:
    flaws = result["real"].get(source, {}).get("flaws", {})
    seen = [
        FLAWS[name].words[flaw["foreign"] > flaw["home"]]
        for name, flaw in flaws.items()
        if flaw["differs"]
    ]
    if not seen:
        return None
    said = f"On average, the images of {source} are {join_words(seen)}."
    if costs := [
        f"{name} {format_interval(flaw['cost'])}" for name, flaw in flaws.items() if flaw["cost"]
    ]:
        said += f" Given to the images of {result['home']}, these cost: {join_words(costs)}."
    return said


def _advise(result: Result, source: str) -> str | None:
    """Says what would divide a drop that nothing has. People's questions come before a grid."""
    real, home = result["real"].get(source, {}), result["home"]
    if not real.get("drop") or real["parts"]["language"] or not real["flaws"]:
        return None
    untried = [way for name, way in load_ways().items() if name not in real["divisions"]]
    steps = [way.advise(result, source) for way in untried if not way.uses_grid]
    steps.append(
        f"have people ask about {source}'s images as they do about {home}'s, and add that as a "
        "third source"
    )
    steps += [way.advise(result, source) for way in untried if way.uses_grid]
    return f"To settle it, {'; or '.join(filter(None, steps))}."


def describe_traffic(result: Result, source: str) -> str | None:
    """Says what is known of a source that came without answers."""
    real = result["real"].get(source, {})
    if not (traffic := real.get("traffic")):
        return None
    if real["accuracy"]:
        said = (
            f"The accuracy on {source} is estimated from the {traffic['answered']:,} of its "
            f"{traffic['questions']:,} questions that people answered in the review."
        )
        if _has_even_references(result, source):
            said += (
                " For the drop, both sources are marked by as many people's answers, so it is not "
                "the difference between their accuracies."
            )
    else:
        command = f"crossvqa review RUN{' --blind' if get_splits(result) else ''}"
        said = (
            f"The {traffic['questions']:,} questions of {source} have no answers yet, so there is "
            f"no accuracy. `{command}` collects the ones that will tell most."
        )
    each = [
        "{name} ({percent[value]:.0f}% against {home_percent[value]:.0f}%)".format(**one)
        for one in traffic["commoner"]
    ]
    return (
        f"{said} It has more of these than {result['home']}: {'; '.join(each)}." if each else said
    )


def _has_even_references(result: Result, source: str) -> bool:
    """Tells whether a source's drop was measured with fewer references than an accuracy was."""
    if not (drop := result["real"][source]["drop"]):
        return False
    at_home, abroad = (result["real"][n]["accuracy"]["value"] for n in (result["home"], source))
    return abs(at_home - abroad - drop["value"]) > 0.05


def _describe_broken(result: Result) -> str | None:
    """A model that fails at home too has nothing to lose, and its drops say nothing."""
    home = result["home"]
    own = result["real"].get(home) or get_splits(result).get(name_split(home, home), {})
    if not own.get("accuracy") or own["accuracy"]["value"] >= _HARDLY_ANY:
        return None
    return (
        f"{result['name']} gets almost nothing right, even at home: "
        f"{format_interval(own['accuracy'])} on {home}. Check the checkpoint, the prompt and the "
        "scoring rule before you read any drop."
    )


def _select_splits(result: Result, source: str) -> dict[str, Result]:
    """Returns those on which a source's drop rests."""
    both, grid = (result["home"], source), get_splits(result)
    return {name: grid[name] for p in both for s in both if (name := name_split(p, s)) in grid}
