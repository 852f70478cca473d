"""Generated pairs as training data: conversations, with a module that makes them a seqio task."""

from collections.abc import Sequence
from typing import Any

from crossvqa.chat.interface import QUESTION
from crossvqa.data.images import guess_suffix
from crossvqa.data.splits import GeneratedPair
from crossvqa.export.contents import read_image
from crossvqa.runtime import folders, paths, storage
from crossvqa.runtime.paths import Path

_MODULE, _CARD = "generated_task.py", "README.md"
# So many of the images are kept apart, to pick a checkpoint by.
_VAL_SHARE = 0.05
_FIELDS = ("id", "image_source", "image_id", "style", "question", "answers")
_REGISTERS = '''\
"""Importing this registers the seqio task crossvqa_vqa_generated."""

from pathlib import Path

from crossvqa import tasks

tasks.register_export("generated", Path(__file__).parent)
'''
_ABOUT = """\
# Generated pairs to train on

{count:,} question-answer pairs about training images, which no test split of their run has. No
person has checked them, and the images keep their sources' licences.

The writer: {writer}

`train.jsonl` and `val.jsonl` have one conversation a line, as `messages` and `images`. Importing
`{module}` makes them a seqio task.
"""


def check_free(target: Path) -> None:
    """Refuses a folder that we did not write. One called `train` may well be the user's own."""
    names = [path.name for path in paths.list_matching(target)]
    if names and not {_MODULE, folders.WRITTEN} & set(names):
        raise folders.make_refusal(target, names)


def write_training(pairs: Sequence[GeneratedPair], target: Path, prompt: str, writer: str) -> None:
    """Writes the pairs as conversations, with their images, a card and the task's module."""
    with storage.stage(target, _MODULE) as draft:
        (draft / "images").mkdir(parents=True)
        files = {}
        for path, pair in {pair.image_path: pair for pair in pairs}.items():
            content = read_image(pair)
            files[path] = f"images/{storage.digest(content)}{guess_suffix(content)}"
            (draft / files[path]).write_bytes(content)
        apart = sorted(set(files.values()), key=storage.hash_to_fraction)
        held_back = set(apart[: max(round(_VAL_SHARE * len(apart)), len(apart) > 1)])
        for part, is_val in (("train", False), ("val", True)):
            own = (pair for pair in pairs if (files[pair.image_path] in held_back) == is_val)
            lines = (_make_conversation(pair, files[pair.image_path], prompt) for pair in own)
            storage.write_lines(draft / f"{part}.jsonl", lines)
        (draft / _CARD).write_text(_ABOUT.format(count=len(pairs), writer=writer, module=_MODULE))
        (draft / _MODULE).write_text(_REGISTERS)


def _make_conversation(pair: GeneratedPair, image: str, prompt: str) -> dict[str, Any]:
    asked = [{"type": "image"}, {"type": "text", "text": prompt.replace(QUESTION, pair.question)}]
    return {name: getattr(pair, name) for name in _FIELDS} | {
        "images": [image],
        "messages": [
            {"role": "user", "content": asked},
            {"role": "assistant", "content": [{"type": "text", "text": pair.answers[0]}]},
        ],
    }
