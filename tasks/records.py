"""What each kind of task makes of a prepared source, before tokenisation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from crossvqa.data.example import CHOICE_FEATURES, Example
from crossvqa.data.prepared import NO_ROW, DataDir, PreparedSource
from crossvqa.data.splits import Split
from crossvqa.errors import InputError, list_some
from crossvqa.metrics.published_rules import vqa_accuracy
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path
from crossvqa.text import answers, questions
from crossvqa.text.questions import Controls, join_labels
from crossvqa.text.vocabulary import NO_STYLE, Vocabulary

MAX_TARGET_ANSWERS = 3

Record = dict[str, Any]


def read_generator_records(
    source: PreparedSource, part: str, vocab: Vocabulary
) -> Iterator[Record]:
    """Yields every question, with or without its image and its answers."""
    for example in _read_questions(source, part):
        controls = _make_controls(example, vocab)
        row = source.row(example.image_id)
        yield _identify(source, example) | {
            "style": _find_style(source, vocab),
            "inputs": controls.to_text(),
            "labels": "" if row == NO_ROW else join_labels(source.labels[row]),
            "targets": questions.join_pair(example.question, list(controls.answers)),
        }


def read_caption_records(source: PreparedSource, part: str, vocab: Vocabulary) -> Iterator[Record]:
    """Yields every caption that has its image, as a target with no style or control."""
    for example in source.read_examples(part):
        if example.caption and (row := source.row(example.image_id)) != NO_ROW:
            yield _identify(source, example) | {
                "style": NO_STYLE,
                "inputs": "",
                "labels": join_labels(source.labels[row]),
                "targets": questions.to_model_text(example.caption),
            }


def read_tagger_records(source: PreparedSource, part: str, vocab: Vocabulary) -> Iterator[Record]:
    """Yields every image that has questions, with the tags of them all."""
    by_image = defaultdict(list)
    for example in _read_questions(source, part):
        if example.image_id in source.images:
            by_image[example.image_id].append(example)
    prefixes, categories = _number(vocab.prefixes), _number(vocab.categories)
    answer_ids = _number(vocab.answers)
    for image_id, examples in by_image.items():
        tags = [_make_controls(example, vocab) for example in examples]
        yield _identify(source, examples[0]) | {
            "id": image_id,
            "style": _find_style(source, vocab),
            "prefix_ids": _find_known((tag.prefix for tag in tags), prefixes),
            "category_ids": _find_known((tag.category for tag in tags), categories),
            "answer_ids": _find_known((tag.answer for tag in tags), answer_ids),
        }


def read_vqa_records(source: PreparedSource, part: str, vocab: Vocabulary) -> Iterator[Record]:
    """Yields every question that has its image. Outside `test`, it must have answers too."""
    examples = (
        e
        for e in _read_questions(source, part)
        if part == "test" or answers.rank_answers(e.answers)
    )
    return make_answering_records(source, examples, vocab)


def read_polarity_records(
    source: PreparedSource, part: str, vocab: Vocabulary, is_polar: bool
) -> Iterator[Record]:
    """Yields the answered questions whose commonest answer is yes or no; or the others."""
    for record in read_vqa_records(source, part, vocab):
        if record["targets"] and (record["targets"] in answers.POLAR) == is_polar:
            yield record


def make_answering_records(
    source: PreparedSource, examples: Iterable[Example], vocab: Vocabulary
) -> Iterator[Record]:
    """Yields the record of a `vqa` task for each example that has its image."""
    answer_ids = _number(vocab.answers)
    for example in examples:
        ranked = answers.rank_answers(example.answers)
        if example.image_id in source.images:
            known = [answer for answer in ranked if answer in answer_ids]
            votes = [answers.normalize(answer) for answer in example.answers]
            yield _identify(source, example) | {
                "inputs": questions.to_model_text(example.question),
                "targets": ranked[0] if ranked else "",
                "answers": list(example.answers),
                "answer_ids": [answer_ids[answer] for answer in known],
                "answer_scores": [vqa_accuracy(answer, votes) / 100 for answer in known],
            }


def read_exported_records(folder: Path, data: DataDir, part: str) -> Iterator[Record]:
    """Yields `vqa` records of exported pairs about the data folder's images."""
    if not (folder / "train.jsonl").exists():
        raise InputError(f"{folder}: has no train.jsonl; run `crossvqa export --format train`")
    if part == "test":
        return
    by_source = defaultdict(list)
    for line in storage.read_lines(folder / f"{part}.jsonl"):
        if line["image_id"] not in data.open_source(name := line["image_source"]).images:
            raise InputError(f"{folder}: {name} in {data.folder} lacks image {line['image_id']}")
        example = Example(
            line["id"],
            line["image_id"],
            image_path=None,
            question=line["question"],
            answers=tuple(line["answers"]),
        )
        by_source[name].append(example)
    for name, examples in by_source.items():
        yield from make_answering_records(data.open_source(name), examples, data.vocabulary)


def read_generated_records(split: Split, data: DataDir, part: str) -> Iterator[Record]:
    """Yields `vqa` records of all of a generated split."""
    name, examples = (
        split.manifest["image_source"],
        [pair.as_example() for pair in split.read_pairs()],
    )
    source = data.sources.get(name)
    images = source.images if source and source.has_features else {}
    if lacking := sorted({example.image_id for example in examples} - images.keys()):
        raise InputError(
            f"{split.name}: {data.folder} has no features for {list_some(lacking, 3)}; run "
            f"`crossvqa prepare --source {name}=PATH --data_dir {data.folder}`"
        )
    return make_answering_records(data.open_source(name), examples, data.vocabulary)


def read_exact_records(source: PreparedSource, part: str, vocab: Vocabulary) -> Iterator[Record]:
    """Yields `vqa` records with the top answer alone. One not in the vocabulary has the id 0."""
    answer_ids = _number(vocab.answers)
    for record in read_vqa_records(source, part, vocab):
        kept = {k: v for k, v in record.items() if k not in ("answer_ids", "answer_scores")}
        yield kept | {"answer_id": answer_ids.get(record["targets"], 0)}


def read_referring_records(
    source: PreparedSource, part: str, vocab: Vocabulary
) -> Iterator[Record]:
    """Yields every expression that has its image."""
    for example, record in _read_queries(source, part):
        if example.box:
            yield record | {"box": list(example.box)}


def read_choice_records(source: PreparedSource, part: str, vocab: Vocabulary) -> Iterator[Record]:
    """Yields every multiple-choice question that has its image. An unknown `right_choice` is -1."""
    for example, record in _read_queries(source, part):
        if example.choices and (part == "test" or example.right_choice is not None):
            texts = zip(CHOICE_FEATURES, map(questions.to_model_text, example.choices), strict=True)
            right = -1 if example.right_choice is None else example.right_choice
            yield record | dict(texts) | {"right_choice": right}


def _read_queries(source: PreparedSource, part: str) -> Iterator[tuple[Example, Record]]:
    for e in source.read_examples(part):
        if e.query and e.image_id in source.images:
            yield e, _identify(source, e) | {"inputs": questions.to_model_text(e.query)}


def _read_questions(source: PreparedSource, part: str) -> Iterator[Example]:
    return (example for example in source.read_examples(part) if example.question)


def _identify(source: PreparedSource, example: Example) -> Record:
    return {
        "id": example.id,
        "image_id": example.image_id,
        "image_source": source.name,
        "row": source.row(example.image_id),
    }


def _find_style(source: PreparedSource, vocab: Vocabulary) -> int:
    if source.name not in vocab.styles:
        raise InputError(f"{source.name} has no training questions, so it is not a style")
    return vocab.styles.index(source.name)


def _make_controls(example: Example, vocab: Vocabulary) -> Controls:
    top = tuple(answers.rank_answers(example.answers)[:MAX_TARGET_ANSWERS])
    category = (example.category or vocab.category(top[0])) if top else ""
    return Controls(questions.find_prefix(example.question), category, top)


def _number(names: list[str]) -> dict[str, int]:
    """Counts from 1, since seqio pads with 0."""
    return {name: number for number, name in enumerate(names, 1)}


def _find_known(names: Iterable[str], numbers: Mapping[str, int]) -> list[int]:
    return sorted({numbers[name] for name in names if name in numbers})
