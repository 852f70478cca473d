"""What to do about a drop. Each piece of advice rests on something that was measured."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rapidfuzz.distance import Levenshtein

from crossvqa.diagnosis import traits
from crossvqa.diagnosis.causes import Answered, Cause
from crossvqa.diagnosis.question_set import Item
from crossvqa.diagnosis.scores import PASS_MARK, Scores, classify_answer, is_answerable
from crossvqa.metrics.accuracy import CHAT, mark
from crossvqa.metrics.intervals import Estimate, format_interval, is_positive, to_intervals
from crossvqa.runtime import storage
from crossvqa.text.answers import rank_answers
from crossvqa.text.english.categories import classify_references
from crossvqa.text.english.grammar import split_singulars

# A kind of error is worth advice if it has this share of a cause's errors, or else costs so many
# more points in a whole source than at home.
_MANY, _MIN_POINTS = 0.4, 2
_HARDLY_EVER = 0.02
_ALIKE, _MAX_EXAMPLES, _QUOTED = 0.8, 3, 60
_DECLINING_PROMPT = '{question} Answer in a word or phrase, or say "unanswerable".'
_SIDE_ADVICE = {
    "image": "The model needs to see such images. Collect some with questions and answers, and "
    "train on them.",
    "language": "The model needs to learn such questions. Collect some to train on, or generate "
    "them: `crossvqa run`, and then `crossvqa export RUN --format train`.",
}

# It tells whether a wrong reply is of one kind.
_IsError = Callable[[Scores, Item], bool]
# It takes the errors of its kind, among all of a source's questions.
_Remedy = Callable[[Answered, Sequence[Item]], str]


def advise(
    home: Answered,
    foreign: Answered,
    causes: Sequence[Cause],
    flaws: Mapping[str, Estimate],
    costlier: str | None = None,
) -> tuple[list[str], list[str]]:
    """Returns advice on each cause, and any on the whole source that those do not give.

    Args:
        flaws: What each costs when the home's images are given it.
        costlier: The side that clearly costs more. It gets advice if nothing finer does.
    """
    costly = {name: cost for name, cost in flaws.items() if is_positive(cost)}
    given, each = set[object](), []
    for cause in causes:
        failed, said = _select_failed(foreign.scores, cause.items), []
        for is_error, remedy in _ERRORS.items():
            own = [item for item in failed if is_error(foreign.scores, item)]
            if own and len(own) >= _MANY * len(failed):
                given.add(is_error)
                share = "all" if own == failed else f"{len(own) / len(failed):.0%}"
                said.append(f"In {share} of these errors, {remedy(foreign, own)}")
        flawed = [t.of for t in cause.group.traits if t.kind == traits.FLAW and t.of in costly]
        given |= set(flawed)
        said += [_advise_on_flaw(name, costly[name]) for name in flawed]
        each.append(" ".join(said) or _advise_on_data(cause))
    rest = [_advise_on_flaw(name, cost) for name, cost in costly.items() if name not in given]
    general = [*_advise_on_source(home, foreign, given), *rest]
    if costlier and not (each or general):
        general.append(_SIDE_ADVICE[costlier])
    return each, general


def list_examples(scores: Scores, items: Sequence[Item]) -> list[dict[str, Any]]:
    """Returns a few of the questions that the model got wrong, in a fixed random order."""
    failed = sorted(_select_failed(scores, items), key=lambda i: storage.hash_to_fraction(i.id))
    return [
        {
            "id": item.id,
            "question": item.query.question,
            "reply": scores.predictions[item.id],
            "answer": next(iter(rank_answers(item.answers)), item.answers[0]),
        }
        for item in failed[:_MAX_EXAMPLES]
    ]


def quote(text: str) -> str:
    """Puts a user's text into a sentence, on one line and with no control character."""
    short = textwrap.wrap(text.replace("`", "'"), _QUOTED, max_lines=1, placeholder="…")
    return '"{}"'.format(
        "".join(c if c.isprintable() else f"\\u{ord(c):04x}" for c in "".join(short))
    )


def _advise_on_source(home: Answered, foreign: Answered, given: set[object]) -> Iterator[str]:
    failed_at_home, failed = _select_failed(*home), _select_failed(*foreign)
    for is_error, remedy in _ERRORS.items():
        errors = [item for item in failed if is_error(foreign.scores, item)]
        if is_error in given or 100 * len(errors) < _MIN_POINTS * len(foreign.items):
            continue
        abroad = _measure_share(foreign, errors)
        at_home = _measure_share(home, [i for i in failed_at_home if is_error(home.scores, i)])
        if (cost := abroad - at_home)[0] >= _MIN_POINTS and is_positive(cost):
            yield f"In {abroad[0]:.0f}% of the questions, {remedy(foreign, errors)}"


def _measure_share(side: Answered, some: Sequence[Item]) -> Estimate:
    ids = {item.id for item in some}
    return side.scores.average([100 * (item.id in ids) for item in side.items], side.items, "kind")


def _advise_on_flaw(name: str, cost: Estimate) -> str:
    return (
        f"Given to the home's images, the {name} alone costs {format_interval(to_intervals(cost))} "
        "points. Train on images that have it, or mend it where they are taken."
    )


def _advise_on_data(cause: Cause) -> str:
    kinds = {trait.kind for trait in cause.group.traits}
    if kinds <= {traits.FLAW, traits.SUBJECT}:
        return "Collect such images, with their questions and answers, and train on them."
    if traits.COLUMN in kinds:
        return "Look at how these rows differ from the others, and collect more to train on."
    if cause.change == "harder":
        return "The home has such questions too, so collect them from this source to train on."
    return (
        "Collect questions like these to train on, or generate some in this source's style: "
        "`crossvqa run`, and then `crossvqa export RUN --format train`."
    )


def _select_failed(scores: Scores, items: Sequence[Item]) -> list[Item]:
    return [item for item in scores.select_answered(items) if scores.score(item) < PASS_MARK]


def _get_reply(scores: Scores, item: Item) -> str:
    return str(scores.predictions[item.id])


def _is_in_another_form(scores: Scores, item: Item) -> bool:
    """The reply holds the commonest answer, or is spelt nearly like it."""
    if _is_right_as_chat(scores, item):
        return True
    if item.query.options or classify_answer(item) != "other":
        return False
    said = " ".join(split_singulars(_get_reply(scores, item)))
    answer = " ".join(split_singulars(next(iter(rank_answers(item.answers)), "")))
    # A reply that repeats the question, or the choice that it offers, has not chosen.
    if not answer or f" {answer} " in " {} ".format(" ".join(split_singulars(item.query.question))):
        return False
    is_alike = Levenshtein.normalized_similarity(said, answer) >= _ALIKE
    return f" {answer} " in f" {said} " or (is_alike and not any(map(str.isdigit, answer)))


def _is_right_as_chat(scores: Scores, item: Item) -> bool:
    return mark(_get_reply(scores, item), item.to_question(), CHAT) >= PASS_MARK


def _remedy_form(source: Answered, errors: Sequence[Item]) -> str:
    [example, *_] = list_examples(source.scores, errors)
    is_chat = 2 * sum(_is_right_as_chat(source.scores, item) for item in errors) > len(errors)
    return (
        f"the right answer seems to be there in another form, as {quote(example['reply'])} for "
        f"{quote(example['answer'])}. Mark the replies with "
        f"`diagnose {'--rule chat' if is_chat else '--judge SPEC'}`, or ask for shorter ones."
    )


def _declines(scores: Scores, item: Item) -> bool:
    return classify_references([_get_reply(scores, item)]) == "unanswerable"


def _remedy_guessing(source: Answered, _: Sequence[Item]) -> str:
    due = [item for item in source.items if not is_answerable(item)]
    share = sum(_declines(source.scores, item) for item in due) / len(due)
    if share > _HARDLY_EVER:
        return (
            f'the answer is "unanswerable", which the model says to only {share:.0%} of such '
            "questions. Train it on more of them."
        )
    how_often = "hardly ever" if share else "never"
    return (
        f'the answer is "unanswerable", which the model {how_often} says. Train it to, or allow it '
        f"in a chat model's prompt: `diagnose --prompt '{_DECLINING_PROMPT}'`."
    )


_ERRORS: dict[_IsError, _Remedy] = {
    _is_in_another_form: _remedy_form,
    lambda scores, item: not (is_answerable(item) or _declines(scores, item)): _remedy_guessing,
    lambda scores, item: is_answerable(item) and _declines(scores, item): lambda *_: (
        'the model says "unanswerable" where people could answer. Have it decline less readily.'
    ),
    lambda scores, item: not _get_reply(scores, item).strip(): lambda *_: (
        "the model gave no answer. If its replies were cut off, raise `diagnose --max_tokens`."
    ),
}
