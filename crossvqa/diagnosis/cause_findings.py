"""The causes of a drop, in sentences."""

from collections.abc import Iterator

from crossvqa.diagnosis.advice import quote
from crossvqa.diagnosis.division import Result
from crossvqa.metrics.intervals import format_interval

MAX_SAID = 3


def describe_causes(result: Result, source: str) -> Iterator[str]:
    """Yields the costliest causes with what to do about each, and then any other advice."""
    causes = [cause for cause in result["causes"] if cause["source"] == source]
    for cause in causes[:MAX_SAID]:
        said = f"{name_cause(cause)} cost {format_interval(cause['cost'])} points on {source}."
        for one in cause["examples"][:1]:
            said += " {} For example, {} got {}, not {}.".format(
                describe_change(cause),
                *(quote(one[key]) for key in ("question", "reply", "answer")),
            )
        yield f"{said} {cause['advice']}"
    yield from list_other_advice(result, source)


def list_other_advice(result: Result, source: str) -> Iterator[str]:
    """Yields the advice that no cause gives, and says if a clear drop has no cause."""
    yield from (
        f"On {source}, {text[0].lower()}{text[1:]}"
        for text in result["real"].get(source, {}).get("advice", ())
    )
    drop = get_drop(result, source)
    if drop and drop["low"] > 0 and all(cause["source"] != source for cause in result["causes"]):
        part = (result["real"].get(source, {}).get("parts") or {}).get("answerability")
        other, rest = ("other ", "rest of the ") if part and part["low"] > 0 else ("", "")
        yield (
            f"No {other}group of questions stands out on {source}: the {rest}drop is spread over "
            "them, or there are too few to tell."
        )


def get_drop(result: Result, source: str) -> dict[str, float] | None:
    """Returns a source's real drop, or else its generated one."""
    generated = result["shift"]["by_source"].get(source, {}).get("total")
    return result["real"].get(source, {}).get("drop") or generated


def name_cause(cause: Result) -> str:
    """Returns a cause's name, to begin a sentence with."""
    name = cause["name"][0].upper() + cause["name"][1:]
    return f"{name} (generated)" if cause["is_generated"] else name


def describe_change(cause: Result) -> str:
    """Says how a cause's questions differ from the home's."""
    share, accuracy = f"{cause['percent']:.0f}% of the questions", cause["accuracy"]["value"]
    if cause["change"] == "harder":
        return (
            f"They are harder there: the model scores {accuracy:.0f} on them, against "
            f"{cause['home_accuracy']['value']:.0f} at home. They are {share}."
        )
    scores = (
        f"The model scores {accuracy:.0f} on them, and {cause['rest']['value']:.0f} on the rest."
    )
    if not cause["change"]:
        return f"They are {share}, and the home has no such column. {scores}"
    at_home = f"{cause['home_percent']:.0f}% at home"
    return f"They are {cause['change']} there: {share}, against {at_home}. {scores}"
