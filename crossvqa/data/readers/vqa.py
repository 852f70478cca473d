"""The VQA v2 layout, which OK-VQA and others share: a questions file and its annotations."""

import re
from collections.abc import Iterator
from typing import Any

from crossvqa.data.example import Example, part_named
from crossvqa.data.listing import Listing
from crossvqa.data.tables.json_files import read_json, start_of
from crossvqa.errors import InputError, blame, list_some
from crossvqa.runtime.paths import Path

_OF_TABLES = frozenset({"answer", "answers", "label", "image", "image_path", "file_name"})


def read_vqa(listing: Listing) -> Iterator[Example]:
    files = listing.files(r".*(questions|annotations).*\.json(\.gz)?")
    if not listing.is_folder and files:  # Either file of a pair stands for both.
        files = [f for f in sorted(listing.path.parent.iterdir()) if _key(f) == _key(files[0])]
    annotation_files = [file for file in files if "annotations" in file.name.lower()]
    paired = set()
    for file in files if listing.is_folder or files else listing.files(r".*\.json"):
        if file in annotation_files or not _is_questions(listing.json(file)):
            continue
        # VQA v1's multiple-choice files ask the same questions, so a partner may serve twice.
        partners = [other for other in annotation_files if _key(other) == _key(file)]
        partner = next((p for p in partners if p.parent == file.parent), next(iter(partners), None))
        for taken in filter(None, (file, partner)):
            listing.take(taken)
            paired.add(taken)
        yield from _read_pair(listing, file, partner)
    for file in set(annotation_files) - paired:
        first = _first(listing.json(file), "annotations") if _may_be_vqa(file) else {}
        if "question_id" in first and "question" not in first:
            raise InputError(f"{file}: found no *_questions.json file of the same name and part")


def _key(file: Path) -> tuple[str, ...]:
    """What the two names of a pair share: `v2_OpenEnded_mscoco_val2014_questions.json`."""
    words = re.findall("[a-z0-9]+", file.name.lower())
    kinds = ("questions", "annotations", "openended", "multiplechoice", "gz")
    return tuple(word for word in words if word not in kinds) if file.name[0] != "." else ()


def _may_be_vqa(file: Path) -> bool:
    return '"question_id"' in start_of(file)


def _is_questions(content: Any) -> bool:
    """Records that hold their own answers or file names are a table's rows."""
    first = _first(content, "questions")
    return {"question_id", "image_id"} <= first.keys() and not first.keys() & _OF_TABLES


def _first(content: Any, key: str) -> dict[str, Any]:
    records = content.get(key) if isinstance(content, dict) else None
    found = (r for r in records if isinstance(r, dict)) if isinstance(records, list) else iter(())
    return next(found, {})


def _read_pair(listing: Listing, file: Path, partner: Path | None) -> Iterator[Example]:
    content = listing.json(file)
    part = part_named(file.name) or part_named(str(content.get("data_subtype")))
    annotations = _read_annotations(partner, listing.encoding) if partner else {}
    seen = set()
    for number, record in enumerate(content["questions"], 1):
        with blame(f"{file}, record {number}"):
            question_id, image_id = str(record["question_id"]), str(record["image_id"])
            if question_id in seen:
                raise InputError(f"repeats question_id {question_id}")
            if not isinstance(record["question"], str) or not record["question"].strip():
                raise InputError(f"question {question_id} has no text")
            if partner and question_id not in annotations:
                raise InputError(f"question {question_id} has no annotation in {partner.name}")
            seen.add(question_id)
            answers, answer_type = annotations.pop(question_id, ((), None))
            image = listing.find_image(image_id, file)
            yield Example(
                id=question_id,
                image_id=listing.id_of(image) if image else image_id,
                image_path=str(image) if image else None,
                question=record["question"].strip(),
                answers=answers,
                part=part,
                answer_type=answer_type,
            )
    if annotations:
        raise InputError(f"{partner}: annotates {list_some(annotations)}, not asked in {file.name}")


def _read_annotations(
    file: Path, encoding: str | None
) -> dict[str, tuple[tuple[str, ...], str | None]]:
    content = read_json(file, encoding)
    with blame(file):
        records = list(content["annotations"])
    annotations = {}
    for number, record in enumerate(records, 1):
        with blame(f"{file}, record {number}"):
            if (question_id := str(record["question_id"])) in annotations:
                raise InputError(f"repeats question_id {question_id}")
            annotations[question_id] = answer_texts(record["answers"]), record.get("answer_type")
    return annotations


def answer_texts(answers: Any) -> tuple[str, ...]:
    """The texts of a list of answers, each a string or an object with an `answer`."""
    if not isinstance(answers, list):
        raise InputError("`answers` must be a list")
    texts = tuple(answer["answer"] if isinstance(answer, dict) else answer for answer in answers)
    if not all(isinstance(text, str) for text in texts):
        raise InputError("an answer is not text")
    return texts
