"""Why a diagnosis may be wrong, in sentences."""

from collections.abc import Iterator, Sequence

from crossvqa.chat.specs import find_family
from crossvqa.data.splits import name_split
from crossvqa.diagnosis.division import Result
from crossvqa.diagnosis.findings import get_splits, rests_on_grid
from crossvqa.diagnosis.question_set import MIN_IMAGES, QuestionSet
from crossvqa.diagnosis.scores import MIN_REVIEWED
from crossvqa.errors import list_some
from crossvqa.metrics.intervals import excludes_zero, format_interval

CHECKS = {
    "uncorrected": "Against the generated answers",
    "reviewed_only": "On the reviewed sample alone",
    "one_mix": "With one mix of answer types",
    "answerable": 'Without "unanswerable"',
    "unfiltered": "Without the filter model",
    "without_judge": "Without the judge",
    "question_only": "The question-only model",
}

_MANY_OVERLONG = 0.05


def list_caveats(
    result: Result, question_set: QuestionSet, short_of_reviews: Sequence[str], has_unfiltered: bool
) -> Iterator[str]:
    """Yields every reason to doubt a result."""
    if not has_unfiltered:
        yield (
            "There are no predictions for the pairs that the filter model rejected, so neither its "
            "effect nor any review can be shown. An `unfiltered` export includes them."
        )
    if short_of_reviews:
        yield (
            f"The reviews are not used yet: {list_some(short_of_reviews)} need {MIN_REVIEWED} "
            "relevant, answered questions of the random sample each."
        )
    yield from warn_of_writer(result, question_set)
    yield from warn_of_filter_model(result)
    if rests_on_grid(result):
        yield from _warn_of_grid(result, question_set, bool(short_of_reviews))
        yield from warn_of_checks(result)
    yield from _warn_of_size(result)
    yield from _warn_of_failures(result)
    yield from warn_of_wordiness(result)
    yield from _warn_of_homes(result)


def warn_of_writer(result: Result, question_set: QuestionSet) -> Iterator[str]:
    """Warns if the model under test, or one of its family, wrote or checked the splits."""
    model = result["model"]
    for spec in dict.fromkeys(question_set.chat_models.values()):
        if find_family(spec) == find_family(model):
            roles = " and ".join(r for r, own in question_set.chat_models.items() if own == spec)
            who = "is" if spec == model else f"is of the same family as {spec},"
            yield (
                f"{model} {who} the {roles} of these splits. They keep what that model finds easy, "
                "so the accuracy is too high, and a shift can be hidden."
            )


def warn_of_filter_model(result: Result) -> Iterator[str]:
    """Warns if the model under test filtered the splits."""
    if result["filter_model"] == result["model"] and result["estimator"] == "generated":
        yield (
            f"{result['model']} also filtered these splits, so it agrees with them by "
            "construction. Read the figures without the filter model instead."
        )


def count_images(result: Result) -> dict[str, int]:
    """Returns how many images each set of questions has that a finding rests on."""
    unused = {} if rests_on_grid(result) else get_splits(result)
    return {
        n: group["images"] for n, group in _get_question_groups(result).items() if n not in unused
    }


def warn_of_wordiness(result: Result) -> Iterator[str]:
    """Warns if many answers are too long to match."""
    groups = _get_question_groups(result)
    if wordy := [n for n, g in groups.items() if g["overlong"] > _MANY_OVERLONG * g["questions"]]:
        yield (
            f"Over {_MANY_OVERLONG:.0%} of the answers are too long to match in "
            f"{list_some(wordy)}. Wordiness can pose as a shift; try another prompt."
        )


def warn_of_checks(result: Result) -> Iterator[str]:
    """Warns where another view of the grid gives a clearly different drop."""
    for part in ("image", "language"):
        if not excludes_zero(found := result["shift"][part]):
            continue
        for check in ("one_mix", "answerable", "unfiltered", "without_judge"):
            other = result["checks"].get(check, {}).get("shift", {}).get(part)
            is_comparable = other and result["estimator"] == "generated"
            if is_comparable and not found["low"] <= other["value"] <= found["high"]:
                yield (
                    f"{CHECKS[check]}, the {part} drop is {format_interval(other)}, "
                    f"not {format_interval(found)}."
                )
        blind = result["checks"].get("question_only", {}).get("shift", {}).get(part)
        if part == "image" and excludes_zero(blind) and blind["value"] * found["value"] > 0:
            yield (
                f"A model that sees no image has an image drop of {format_interval(blind)}, so "
                "part of this one comes from what is asked about each source's images."
            )


def _warn_of_grid(
    result: Result, question_set: QuestionSet, is_under_review: bool
) -> Iterator[str]:
    if result["home"] not in question_set.sources:
        yield (
            f"No image shift can be measured without the images of {result['home']}. Give those "
            "to `run` or `generate` as a source too, with the same output folder."
        )
    checks = {
        name_split(source, style): one for (source, style), one in question_set.checks.items()
    }
    if thin := [name for name, check in checks.items() if check["thin"]]:
        yield f"Thin, with fewer pairs than images, so they say little: {list_some(thin, 20)}."
    if result["estimator"] == "generated" and not is_under_review:
        yield (
            "The generated answers are unreviewed. Their errors count against the model, and pose "
            "as an image shift if foreign images have more; `crossvqa review` corrects for that."
        )


def _warn_of_size(result: Result) -> Iterator[str]:
    if small := [name for name, count in count_images(result).items() if count < MIN_IMAGES]:
        yield f"Too small to trust, with under {MIN_IMAGES} images: {list_some(small)}."


def _warn_of_failures(result: Result) -> Iterator[str]:
    if failed := sum(group["failed"] for group in _get_question_groups(result).values()):
        yield (
            f"The model could not be asked {failed:,} questions. The intervals allow for their "
            "being all right or all wrong."
        )


def _warn_of_homes(result: Result) -> Iterator[str]:
    others = result["comparisons"].items()
    if away := [f"{n} ({one['home']})" for n, one in others if one["home"] != result["home"]]:
        yield (
            f"Drops are measured from a model's own home, here {result['home']}. Only accuracies "
            f"are compared with models of another home: {list_some(away)}."
        )


def _get_question_groups(result: Result) -> dict[str, Result]:
    groups = dict(result["splits"])
    if result["estimator"] != "real":
        groups |= {f"the real questions of {name}": real for name, real in result["real"].items()}
    return groups
