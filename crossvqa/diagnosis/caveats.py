"""Why a diagnosis may be wrong, in sentences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossvqa.answerers.chat import family
from crossvqa.data.splits import split_name
from crossvqa.diagnosis.question_set import QuestionSet
from crossvqa.diagnosis.scores import MIN_REVIEWED
from crossvqa.errors import first_few
from crossvqa.metrics.intervals import excludes_zero, spelled

CHECKS = {
    "uncorrected": "Against the generated answers",
    "reviewed_only": "On the reviewed sample alone",
    "one_mix": "With one mix of answer types",
    "answerable": 'Without "unanswerable"',
    "unfiltered": "Without the filter model",
    "without_judge": "Without the judge",
    "question_only": "The question-only model",
}

FEW_IMAGES = 30
_MANY_OVERLONG = 0.05
# Points between two splits' expected correctness.
_UNEVEN = 10

Result = Mapping[str, Any]


def warnings(
    result: Result, short_of_reviews: Sequence[str], has_unfiltered: bool, is_reworded: bool
) -> list[str]:
    unasked = (
        "There are no predictions for the pairs that the filter model rejected, so neither its "
        "effect nor any review can be shown. `crossvqa export --unfiltered` includes them."
    )
    return [
        *[unasked] * (not has_unfiltered),
        *_of_answers(result, short_of_reviews, is_reworded),
        *of_filter_model(result),
        *_of_size(result),
        *_of_failures(result),
        *of_wordiness(result),
        *of_checks(result),
        *_of_homes(result),
    ]


def of_grid(result: Result, question_set: QuestionSet) -> Iterator[str]:
    """Warnings that follow from who wrote the splits, and how right they are expected to be."""
    yield from of_writer(result, question_set)
    if question_set.kept and result["home"] not in question_set.sources:
        yield (
            f"No image shift can be measured without the images of {result['home']}. Give those "
            "to `run` or `generate` as a --source too, with the same --out."
        )
    if question_set.is_reworded:
        yield _of_rewording(question_set)
    checks = {split_name(*cell): check for cell, check in question_set.checks.items()}
    if thin := [name for name, check in checks.items() if check["thin"]]:
        yield f"Thin, with fewer pairs than images, so they say little: {first_few(thin, 20)}."


def of_writer(result: Result, question_set: QuestionSet) -> Iterator[str]:
    model = result["model"]
    for spec in dict.fromkeys(question_set.chat_models.values()):
        if family(spec) == family(model) and not question_set.is_reworded:
            roles = " and ".join(r for r, own in question_set.chat_models.items() if own == spec)
            who = "is" if spec == model else f"is of the same family as {spec},"
            yield (
                f"{model} {who} the {roles} of these splits. They keep what that model finds easy, "
                "so the accuracy is too high, and a shift can be hidden."
            )


def _of_rewording(question_set: QuestionSet) -> str:
    pairs = [item for items in question_set.kept.values() for item in items]
    unchanged = sum(map(question_set.is_peoples, pairs)) / max(len(pairs), 1)
    return (
        f"The pairs reword people's questions, and {unchanged:.0%} are unchanged. That keeps the "
        "unexplained part small. But what people ask about each source's images counts towards "
        "the images, and only wording and the mix of answers count towards the questions."
    )


def _of_answers(
    result: Result, short_of_reviews: Sequence[str], is_reworded: bool
) -> Iterator[str]:
    if result["estimator"] == "real":
        yield "Images and questions both differ here. `crossvqa run` tells the two apart."
    elif short_of_reviews:
        yield (
            f"The reviews are not used yet: {first_few(short_of_reviews)} need {MIN_REVIEWED} "
            "relevant, answered questions of the random sample each."
        )
    elif result["estimator"] == "generated" and not is_reworded:
        yield (
            "The generated answers are unreviewed. Their errors count against the model, and pose "
            "as an image shift if foreign images have more; `crossvqa review` corrects for that."
        )


def of_filter_model(result: Result) -> Iterator[str]:
    if result["filter_model"] == result["model"] and result["estimator"] == "generated":
        yield (
            f"{result['model']} also filtered these splits, so it agrees with them by "
            "construction. Read the figures without the filter model instead."
        )


def question_groups(result: Result) -> dict[str, Result]:
    groups = dict(result["splits"])
    if result["estimator"] != "real":
        groups |= {f"the real questions of {name}": real for name, real in result["real"].items()}
    return groups


def _of_size(result: Result) -> Iterator[str]:
    if small := [
        name for name, group in question_groups(result).items() if group["images"] < FEW_IMAGES
    ]:
        yield f"Too small to trust, with under {FEW_IMAGES} images: {first_few(small)}."


def _of_failures(result: Result) -> Iterator[str]:
    if failed := sum(group["failed"] for group in question_groups(result).values()):
        yield f"Questions that got no answer are left out, and not scored as wrong: {failed:,}."


def of_wordiness(result: Result) -> Iterator[str]:
    groups = question_groups(result)
    if wordy := [n for n, g in groups.items() if g["overlong"] > _MANY_OVERLONG * g["questions"]]:
        yield (
            f"Over {_MANY_OVERLONG:.0%} of the answers are too long to match in "
            f"{first_few(wordy)}. Wordiness can pose as a shift; try another --prompt."
        )


def _of_homes(result: Result) -> Iterator[str]:
    others = result["comparisons"].items()
    if away := [f"{n} ({one['home']})" for n, one in others if one["home"] != result["home"]]:
        yield (
            f"Drops are measured from a model's own home, here {result['home']}. Only accuracies "
            f"are compared with models of another home: {first_few(away)}."
        )


def of_checks(result: Result) -> Iterator[str]:
    for part in ("image", "language"):
        if not excludes_zero(found := result["shift"][part]):
            continue
        for check in ("one_mix", "answerable", "unfiltered", "without_judge"):
            other = result["checks"].get(check, {}).get("shift", {}).get(part)
            is_comparable = other and result["estimator"] == "generated"
            if is_comparable and not found["low"] <= other["value"] <= found["high"]:
                yield f"{CHECKS[check]}, the {part} drop is {spelled(other)}, not {spelled(found)}."
        blind = result["checks"].get("question_only", {}).get("shift", {}).get(part)
        if part == "image" and excludes_zero(blind) and blind["value"] * found["value"] > 0:
            yield (
                f"A model that sees no image has an image drop of {spelled(blind)}, so part of "
                "this one comes from what is asked about each source's images."
            )
