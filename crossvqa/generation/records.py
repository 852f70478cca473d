"""Candidates as a split stores them."""

import math
from typing import Any

from crossvqa.data.splits import GeneratedPair, name_split
from crossvqa.generation.candidates import Candidate
from crossvqa.generation.filters.filter import DISAGREED
from crossvqa.runtime import storage
from crossvqa.text import questions
from crossvqa.text.english.categories import categorize
from crossvqa.text.questions import Controls

# The fields of a `GeneratedPair`. A rejected one also has `output`, and its filter as `reason`.
Record = dict[str, Any]


def record_of(
    candidate: Candidate, style: str, rejected_by: str | None = None, reason: str | None = None
) -> Record:
    image, question, answers = candidate.image, candidate.question, list(candidate.answers)
    controls = candidate.controls or Controls(
        questions.find_prefix(question), categorize(candidate.answer), tuple(answers)
    )
    # The id follows the content, so a regenerated split never reuses one for another question.
    content = storage.fingerprint(image.key, questions.to_model_text(question), answers)
    pair = GeneratedPair(
        id=f"{name_split(image.source, style)}-{content}",
        image_id=image.id,
        image_path=image.path,
        question=question,
        answers=answers,
        image_source=image.source,
        style=style,
        prefix=controls.prefix,
        category=controls.category,
        control_answers=list(controls.answers),
        score=candidate.score,
        original_id=candidate.original_id,
    )
    record = vars(pair) | ({} if math.isfinite(candidate.score) else {"score": None})
    if not rejected_by:
        return record
    details = {
        "output": candidate.output,
        "model_answer" if rejected_by == DISAGREED else "why": reason,
    }
    return rejected(record, rejected_by) | {k: v for k, v in details.items() if v is not None}


def rejected(record: Record, filter_name: str) -> Record:
    output = questions.join_pair(record["question"], record["answers"])
    return record | {"output": output, "reason": filter_name}
