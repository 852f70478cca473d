"""Whether a model's replies need the `chat` rule, and what to tell the user about the rules."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from crossvqa.errors import InputError
from crossvqa.metrics.accuracy import CHAT, CHOICE, Question, choose_rule
from crossvqa.text.english.replies import find_answer
from crossvqa.text.matching import comparable

# In any one group of questions. Each such reply would otherwise be marked wrong.
_MAX_SHARE = 0.02


def are_wordy(groups: Iterable[Sequence[tuple[str, Question]]]) -> bool:
    """A reply that is some question's reference is an answer, however long."""
    groups = list(groups)
    wordy = [([case[0] for case in group if _is_wordy(*case)], len(group)) for group in groups]
    if not (wordy := [(own, size) for own, size in wordy if len(own) > _MAX_SHARE * size]):
        return False
    references = {comparable(text) for group in groups for _, q in group for text in q.references}
    return any(
        sum(not r.isascii() or comparable(r) not in references for r in own) > _MAX_SHARE * size
        for own, size in wordy
    )


def _is_wordy(reply: str, question: Question) -> bool:
    is_plain = question.options or reply.strip(". ").isalnum()
    return not is_plain and find_answer(reply, question.text).is_wordy


def rules_used(questions: Collection[Question], rule: str | None) -> dict[str, int]:
    """How many questions each rule marks."""
    if rule == CHOICE and not any(question.options for question in questions):
        raise InputError("the `choice` rule needs options, and no question has any")
    return dict(Counter(choose_rule(question, rule) for question in questions))


def rule_name(used: Mapping[str, int]) -> str:
    return "mixed" if len(used) > 1 else next(iter(used), CHAT)


def rule_text(name: str) -> str:
    return "mixed rules" if name == "mixed" else f"the `{name}` rule"


def notes(used: Mapping[str, int], is_wordy: bool, is_chosen: bool) -> Iterator[str]:
    """`is_chosen` says that crossvqa took `chat`, and the user named no rule."""
    if is_chosen:
        yield (
            "Some replies are wrapped or wordy, so the `chat` rule finds each answer before it is "
            "marked. --rule names another."
        )
    elif is_wordy and not any(CHAT in name for name in used):
        yield "Some replies are wrapped or wordy, and so marked wrong. Try --rule chat."
    if len(used) > 1:
        counts = ", ".join(f"`{name}` for {count:,}" for name, count in used.items())
        yield (
            f"The questions are marked by mixed rules: {counts}. A difference between their "
            "accuracies may come from the rules alone. --rule sets one for all."
        )
