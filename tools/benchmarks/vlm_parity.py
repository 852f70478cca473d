"""A `flax:` model's logits and greedy answers on real questions, beside transformers'."""

import argparse
import collections
from collections.abc import Sequence
from typing import Any
from unittest import mock

import measuring  # isort: skip  (It sets up the libraries below.)

import numpy as np
import torch_chat

import crossvqa
from crossvqa.architectures import idefics3
from crossvqa.chat import specs
from crossvqa.chat.interface import CHAT_PROMPT, ONE_TILE, QUESTION, ChatSettings, Request
from crossvqa.data.image_files import read_image
from crossvqa.data.images import load_image


def choose_questions(source: str, count: int) -> list[tuple[str, str]]:
    """Returns those of the images that have the most, which saves encoding."""
    asked = [(r["image_path"], r["question"]) for r in crossvqa.records(source) if r["image_path"]]
    counts = collections.Counter(file for file, _ in asked)
    return sorted(dict.fromkeys(asked), key=lambda pair: (-counts[pair[0]], pair[0]))[:count]


def ask_with_logits(model: Any, images: Sequence[Any], requests: Sequence[Request]) -> Any:
    """One image's requests are one pack, so the store still holds their prompts' outputs."""
    with mock.patch.object(pool := model.pool, "reply", wraps=pool.reply) as reply:
        replies = model.complete(images, requests)
    slots = [turn.path[turn.length - len(turn.written) - 1] for turn in reply.call_args.args[0]]
    [row] = [n for n, one in enumerate(pool.rows) if reply.call_args.args[0][0].head.key in one]
    logits = pool.decoder.ends.logits(pool.store.outputs[row, np.array(slots)])
    return zip(replies, np.asarray(logits), strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--model", default=idefics3.SMALLEST)
    parser.add_argument("--questions", type=int, default=200)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    by_image, name = collections.defaultdict(list), arguments.model
    for source in arguments.sources:
        for file, question in choose_questions(
            source, arguments.questions // len(arguments.sources)
        ):
            prompt = CHAT_PROMPT.replace(QUESTION, question)
            by_image[file].append(Request(prompt, max_tokens=10))
    ours, peer = (
        specs.load_backend(f"flax:{name}", ChatSettings(processor=ONE_TILE)),
        torch_chat.BatchedModel(name, ONE_TILE, True),
    )
    same, gaps = [], []
    for file, requests in by_image.items():
        images = [load_image(read_image(file))] * len(requests)
        theirs = peer.complete(images, requests)
        for n, (reply, logits) in enumerate(ask_with_logits(ours, images, requests)):
            same.append(reply.text == theirs[n].text)
            gaps.append(float(np.abs(logits - peer.first_logits[n]).max()))
    figures = {
        "model": name,
        "questions": len(same),
        "images": len(by_image),
        "same_answer_percent": 100 * float(np.mean(same)),
        "largest_logit_difference": max(gaps),
    }
    measuring.report(figures, arguments.json, "" if np.mean(same) >= 0.99 else "transformers")


if __name__ == "__main__":
    main()
