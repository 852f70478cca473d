"""The statistics of a split in the paper's Table 4."""

from collections.abc import Sequence

from crossvqa.data.splits import GeneratedPair
from crossvqa.text.questions import words


def split_statistics(pairs: Sequence[GeneratedPair]) -> dict[str, int]:
    return {
        "images": len({pair.image_id for pair in pairs}),
        "questions": len(pairs),
        "question_vocabulary": len({word for pair in pairs for word in words(pair.question)}),
        "unique_answers": len({answer for pair in pairs for answer in pair.answers}),
    }
