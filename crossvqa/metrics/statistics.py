"""The statistics of a split: the paper's Table 4, and how alike its questions are."""

from collections import Counter
from collections.abc import Sequence

from crossvqa.data.splits import GeneratedPair
from crossvqa.text.answers import normalize
from crossvqa.text.questions import words


def split_statistics(pairs: Sequence[GeneratedPair]) -> dict[str, float]:
    wordings = Counter(tuple(words(pair.question)) for pair in pairs)
    answers, percent = (
        Counter(normalize(pair.answers[0]) for pair in pairs),
        100 / max(len(pairs), 1),
    )
    return {
        "images": len({pair.image_id for pair in pairs}),
        "questions": len(pairs),
        "question_vocabulary": len({word for pair in pairs for word in words(pair.question)}),
        "unique_answers": len({answer for pair in pairs for answer in pair.answers}),
        "top_question_percent": percent * max(wordings.values(), default=0),
        "yes_percent": percent * answers["yes"],
        "no_percent": percent * answers["no"],
    }
