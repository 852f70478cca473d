"""The published sets of questions about images: VQA, VizWiz and GQA.

- VQA v2's layout, which OK-VQA and others share, is a questions file and its annotations.
- VizWiz is `train.json`, `val.json` and `test.json`, each a bare list of records.
- GQA is an object from each question's id to its `imageId`, `question` and one `answer`.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from crossvqa.data.example import Example, parse_part
from crossvqa.data.listing import Listing
from crossvqa.data.tables.json_files import read_json, read_start
from crossvqa.errors import InputError, blame, list_some
from crossvqa.runtime.paths import Path

_KEYS_OF_TABLES = frozenset({"answer", "answers", "label", "image", "image_path", "file_name"})
_GQA_UNBALANCED = r".*_all_questions.*\.json"
_GQA_NAMES = rf"{_GQA_UNBALANCED}|.*(_balanced_questions|gqa).*\.json"


def read_vqa(listing: Listing) -> Iterator[Example]:
    """Yields the questions of each file in VQA's layout, with their annotations."""
    files = listing.files(r".*(questions|annotations).*\.json(\.gz)?")
    if not listing.is_folder and files:  # Either file of a pair stands for both.
        files = [
            f
            for f in sorted(listing.path.parent.iterdir())
            if _make_pair_key(f) == _make_pair_key(files[0])
        ]
    annotation_files = [file for file in files if "annotations" in file.name.lower()]
    paired = set()
    if not listing.is_folder and not files:
        files = listing.files(r".*\.json")
    for file in files:
        if file in annotation_files or not _is_questions(listing.json(file)):
            continue
        # VQA v1's multiple-choice files ask the same questions, so a partner may serve twice.
        partners = [
            other for other in annotation_files if _make_pair_key(other) == _make_pair_key(file)
        ]
        partner = next((p for p in partners if p.parent == file.parent), next(iter(partners), None))
        for taken in filter(None, (file, partner)):
            listing.take(taken)
            paired.add(taken)
        yield from _read_pair(listing, file, partner)
    for file in set(annotation_files) - paired:
        first = _get_first_record(listing.json(file), "annotations") if _may_be_vqa(file) else {}
        if "question_id" in first and "question" not in first:
            raise InputError(f"{file}: found no *_questions.json file of the same name and part")


def read_vizwiz(listing: Listing) -> Iterator[Example]:
    """Yields the questions of VizWiz's files."""
    pattern = r"(.*[^a-z])?(train|val|test)\.json" if listing.is_folder else r".*\.json"
    for file in listing.files(pattern):
        records = listing.json(file)
        if not isinstance(records, list) or not any(map(_is_vizwiz, records)):
            continue
        listing.take(file)
        seen, found, part = set[str](), set[str](), parse_part(file.name)
        for number, record in enumerate(records, 1):
            with blame(f"{file}, record {number}"):
                # There are no ids, and releases number images differently, so the name is the id.
                name = record["image"]
                if name in seen:
                    raise InputError(f"repeats the image {name}")
                if not isinstance(record["question"], str) or not record["question"].strip():
                    raise InputError(f"the question on {name} has no text")
                seen.add(name)
                image_id, image_path = listing.identify_image(name, file)
                if image_path:
                    found.add(name)
                yield Example(
                    id=name,
                    image_id=image_id,
                    image_path=image_path,
                    question=record["question"].strip(),
                    answers=_read_answers(record.get("answers", [])),
                    part=part or parse_part(name),
                    answer_type=record.get("answer_type"),
                )
        if not found:
            _check_vizwiz_release(listing, file, seen)


def read_gqa(listing: Listing) -> Iterator[Example]:
    """Yields GQA's questions, and only the balanced ones if the folder has them."""
    if listing.files(r"(train|val)_balanced_questions\.json"):
        for file in listing.files(_GQA_UNBALANCED):
            listing.pass_over(file, "the balanced questions are read instead")
    for file in listing.files(_GQA_NAMES if listing.is_folder else r".*\.json"):
        if not _is_gqa(content := listing.json(file)):
            continue
        listing.take(file)
        for question_id, record in content.items():
            with blame(f"{file}, question {question_id}"):
                image_id, image_path = listing.identify_image(record["imageId"], file)
                answers = (record["answer"],) if "answer" in record else ()
                yield Example(
                    id=question_id,
                    image_id=image_id,
                    image_path=image_path,
                    question=record["question"].strip(),
                    answers=answers,
                    part=parse_part(file.name) or (None if answers else "test"),
                )


def _make_pair_key(file: Path) -> tuple[str, ...]:
    """Returns the words that a questions file's name shares with its annotations file's."""
    words = re.findall("[a-z0-9]+", file.name.lower())
    kinds = ("questions", "annotations", "openended", "multiplechoice", "gz")
    return tuple(word for word in words if word not in kinds) if file.name[0] != "." else ()


def _may_be_vqa(file: Path) -> bool:
    return '"question_id"' in read_start(file)


def _is_questions(content: Any) -> bool:
    """Records that hold their own answers or file names are a table's rows."""
    first = _get_first_record(content, "questions")
    return {"question_id", "image_id"} <= first.keys() and not first.keys() & _KEYS_OF_TABLES


def _get_first_record(content: Any, key: str) -> dict[str, Any]:
    records = content.get(key) if isinstance(content, dict) else None
    if not isinstance(records, list):
        return {}
    return next((record for record in records if isinstance(record, dict)), {})


def _read_pair(listing: Listing, file: Path, partner: Path | None) -> Iterator[Example]:
    content = listing.json(file)
    part = parse_part(file.name) or parse_part(str(content.get("data_subtype")))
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
            image_id, image_path = listing.identify_image(image_id, file)
            yield Example(
                id=question_id,
                image_id=image_id,
                image_path=image_path,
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
            annotations[question_id] = _read_answers(record["answers"]), record.get("answer_type")
    return annotations


def _read_answers(answers: Any) -> tuple[str, ...]:
    """Returns the texts of a list of answers, each a string or an object with an `answer`."""
    if not isinstance(answers, list):
        raise InputError("`answers` must be a list")
    texts = tuple(answer["answer"] if isinstance(answer, dict) else answer for answer in answers)
    if not all(isinstance(text, str) for text in texts):
        raise InputError("an answer is not text")
    return texts


def _check_vizwiz_release(listing: Listing, file: Path, names: Collection[str]) -> None:
    """One release numbers its images with 8 digits, and another numbers others with 12."""
    for name in sorted(names):
        if parts := re.fullmatch(r"(VizWiz_[a-z]+_)(\d+)(\.jpg)", name):
            digits = parts[2].lstrip("0").zfill(8 if len(parts[2]) == 12 else 12)
            if other := listing.find_image(f"{parts[1]}{digits}{parts[3]}", file):
                raise InputError(
                    f"{file}: names {name}, and the folder has {other.name}. The annotations and "
                    "the images are of different releases, which number the images differently; "
                    "download both from one release"
                )


def _is_vizwiz(record: Any) -> bool:
    """A record with an `answer` of its own is a table's row."""
    if not isinstance(record, dict) or not {"question", "image"} <= record.keys():
        return False
    if "answer" in record:
        return False
    return "answerable" in record or str(record.get("image")).startswith("VizWiz_")


def _is_gqa(content: Any) -> bool:
    records = content.values() if isinstance(content, dict) else ()
    return any(isinstance(record, dict) and "imageId" in record for record in records)
