"""Reads a file of predictions. Nothing here imports NumPy, JAX or TensorFlow."""

import itertools
from collections.abc import Container, Mapping
from typing import Any

from crossvqa.data.listing import blame
from crossvqa.data.readers.rows import json_records
from crossvqa.errors import InputError
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path

IMAGE = "\0"  # Before the name of a question's image, to keep it apart from the ids.


def read_predictions(
    file: Path, ids: Mapping[str, str], may_fail: bool = False, crowded: Container[str] = ()
) -> dict[str, Any]:
    """Returns the answers by question id, from a file or a folder of them.

    Args:
        ids: From each name that a question may go by to its id. Other names are kept as they are.
        may_fail: Whether an answer may be null.
        crowded: The images that name no one question.
    """
    answers: dict[str, Any] = {}
    files = paths.matching(file, "*.json*") if file.is_dir() else [file]
    for where, record in itertools.chain.from_iterable(map(json_records, files)):
        with blame(where):
            if not isinstance(record, dict) or not record.keys() & {"question_id", "id", "image"}:
                raise InputError("needs `question_id` or `image`, and `answer`")
            if (name := record.get("question_id", record.get("id"))) is None:
                if (name := record["image"]) in crowded:
                    raise InputError(f"{name} has several questions; give question_id")
                name = ids.get(IMAGE + name, name)
            whole = str(name).removesuffix(".0")  # Data frames turn whole numbers into 1.0.
            name = ids.get(name) or ids.get(whole, whole)
            if not (isinstance(record["answer"], str) or (may_fail and record["answer"] is None)):
                raise InputError(f"the answer to {name} is not text")
            if name in answers:
                raise InputError(f"repeats the prediction for {name}")
            answers[name] = record["answer"]
    if not answers:
        raise InputError(f"{file}: holds no predictions")
    return answers
