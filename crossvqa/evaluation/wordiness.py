"""Whether a model's replies need the `chat` rule, and what to tell the user about the rules."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from crossvqa.errors import InputError
from crossvqa.metrics.rules import CHAT, CHOICE, Question, rule_for
from crossvqa.text.matching import comparable
from crossvqa.text.replies import find_answer

# In any one group of questions. Each such reply would otherwise be marked wrong.
MAX_WORDY_SHARE = 0.02


def are_wordy(groups: Iterable[Sequence[tuple[str, Question]]]) -> bool:
    """A reply that is some question's reference is an answer, however long."""
    groups = [[(reply, q) for reply, q in group if not q.options] for group in groups]
    references = {comparable(text) for group in groups for _, q in group for text in q.references}

    def is_wordy(reply: str, question: Question) -> bool:
        if reply.strip(". ").isalnum() or not find_answer(reply, question.text).is_wordy:
            return False
        return not reply.isascii() or comparable(reply) not in references

    return any(sum(is_wordy(*case) for case in g) > MAX_WORDY_SHARE * len(g) for g in groups)


def rules_used(questions: Collection[Question], rule: str | None) -> dict[str, int]:
    """How many questions each rule marks."""
    if rule == CHOICE and not any(question.options for question in questions):
        raise InputError("the `choice` rule needs options, and no question has any")
    return dict(Counter(rule_for(question, rule) for question in questions))


def rule_name(used: Mapping[str, int]) -> str:
    return "mixed" if len(used) > 1 else next(iter(used), CHAT)


def rule_text(name: str) -> str:
    return "mixed rules" if name == "mixed" else f"the `{name}` rule"


def notes(used: Mapping[str, int], is_wordy: bool, is_chosen: bool) -> Iterator[str]:
    """`is_chosen` says that crossvqa took `chat`, and the user named no rule."""
    if is_chosen:
        yield (
            "The replies are wrapped or wordy, so the `chat` rule finds each answer before it is "
            "marked. --rule names another."
        )
    elif is_wordy and not any(CHAT in name for name in used):
        yield "Many replies are wrapped or wordy, and so marked wrong. Try --rule chat."
    if len(used) > 1:
        counts = ", ".join(f"`{name}` for {count:,}" for name, count in used.items())
        yield (
            f"The questions are marked by mixed rules: {counts}. A difference between their "
            "accuracies may come from the rules alone. --rule sets one for all."
        )
