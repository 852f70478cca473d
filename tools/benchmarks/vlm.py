"""A `flax:` model beside batched transformers: answering, and writing and checking pairs.

`transformers` gives the processor an image with each request, as the library's examples do.
`transformers_encoding_once` also shares the tower's work. Every round has images of its own, so
that nobody gains from an earlier one.
"""

import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import measuring  # isort: skip  (It sets up the libraries below.)

import jax
import numpy as np
from PIL import Image

import crossvqa
from crossvqa.architectures import idefics3
from crossvqa.chat import specs
from crossvqa.chat.interface import CHAT_PROMPT, QUESTION, ChatSettings, Reply, Request
from crossvqa.data.example import Example
from crossvqa.data.image_files import read_image
from crossvqa.data.images import load_image, make_blank_image
from crossvqa.generation import prompts
from crossvqa.generation.style import Style, build_styles
from crossvqa.runtime import paths
from crossvqa.scenes.sources import Scenes

_OPENINGS = 3
# As for a writer. The peers get these too.
_PROCESSOR = specs.choose_one_tile("flax:any")

Workload = Callable[[Any, Sequence[Image.Image]], list[Reply]]


def answer(questions: Sequence[str], each: int, model: Any, images: Sequence[Any]) -> list[Reply]:
    shown = [image for image in images for _ in range(each)]
    texts = (CHAT_PROMPT.replace(QUESTION, q) for q in questions[: len(shown)])
    return model.complete(shown, [Request(t, max_tokens=10) for t in texts])


def write_and_check(styles: Sequence[Style], model: Any, images: Sequence[Any]) -> list[Reply]:
    """The chat writer's calls, a style at a time, if no filter rejects and nothing is drawn."""
    replies = []
    for style in styles:
        starts = list(dict.fromkeys(start for start, _ in style.openings))[:_OPENINGS]
        shown = [image for image in images for _ in starts]
        asked = [
            prompts.request_question(style, "", start, None, 0) for _ in images for start in starts
        ]
        written = [reply.text for reply in model.complete(shown, asked)]
        likelihoods = list(map(prompts.request_likelihood, written))
        replies += model.complete(shown + [make_blank_image()] * len(shown), likelihoods * 2)
        wordings = [prompts.request_answers(style, "", question, False) for question in written]
        replies += model.complete(shown, [own[0] for own in wordings])
        replies += model.complete(shown * 2, [own[n] for n in (1, 2) for own in wordings])
    return replies


def fresh(images: Sequence[Image.Image], number: int) -> list[Image.Image]:
    copies = [image.copy() for image in images]
    for copy in copies:
        copy.putpixel((0, 0), (number % 256, number // 256, 0))
    return copies


def rounds(work: Workload, model: Any, images: Sequence[Image.Image]) -> Callable[[], list[Reply]]:
    numbers = itertools.count()
    return lambda: work(model, fresh(images, next(numbers)))


def answer_many(name: str, image: Image.Image, question: str, count: int) -> dict[str, float]:
    model = specs.load_backend(f"flax:{name}", ChatSettings(processor=_PROCESSOR))
    for start in range(0, count, 8):
        answer([question] * 8, 1, model, [fresh([image], start + n)[0] for n in range(8)])
    return {"images": count}


def read(sources: Sequence[str]) -> tuple[list[Image.Image], list[str], list[Style]]:
    with tempfile.TemporaryDirectory() as folder:
        named = sources or list(Scenes().write(paths.as_path(folder) / "scenes").values())[:2]
        records = [[r for r in crossvqa.records(path) if r["question"]] for path in named]
        files = list(dict.fromkeys(r["image_path"] for r in records[0] if r["image_path"]))
        images = [load_image(read_image(file)) for file in files[:64]]
    examples = {
        f"style{n}": [
            Example(r["id"], "", None, r["question"], tuple(r["answers"])) for r in own[:2000]
        ]
        for n, own in enumerate(records)
    }
    return images, [r["question"] for r in records[0]], build_styles(examples)


def main() -> None:
    parser = measuring.parser(__doc__, repeats=3)
    data = os.environ.get("CROSSVQA_TEST_DATA")
    text = "two sources; by default CROSSVQA_TEST_DATA's VQA v2 and VizWiz, else drawn scenes"
    usual = [f"{data}/vqa2", f"{data}/vizwiz"] if data else []
    parser.add_argument("--sources", nargs=2, default=usual, help=text)
    parser.add_argument("--model", default=idefics3.SMALLEST)
    parser.add_argument("--images", type=int, default=8, choices=(8, 16, 32, 64))
    arguments = parser.parse_args()
    name, count, (images, questions, styles) = (
        arguments.model,
        arguments.images,
        read(arguments.sources),
    )
    few, many = (
        measuring.in_new_process(answer_many, name, images[0], questions[0], n)
        for n in (count, 10 * count)
    )
    import torch_chat  # Only now, so that the memory is ours alone.

    models = {
        measuring.OURS: specs.load_backend(f"flax:{name}", ChatSettings(processor=_PROCESSOR)),
        "transformers": torch_chat.BatchedModel(name, _PROCESSOR, encodes_once=False),
        "transformers_encoding_once": torch_chat.BatchedModel(name, _PROCESSOR, encodes_once=True),
    }
    workloads: dict[str, tuple[Workload, Sequence[Image.Image]]] = {
        "one_question": (functools.partial(answer, questions, 1), images[:count]),
        "eight_questions": (functools.partial(answer, questions, 8), images[: count // 4]),
        "write_and_check": (functools.partial(write_and_check, styles), images[: count // 4]),
    }
    results = {}
    for offset, (title, (work, own)) in enumerate(workloads.items()):
        turned = [image.rotate(90 * offset) for image in own]
        contenders = {who: rounds(work, model, turned) for who, model in models.items()}
        figures, outputs = measuring.race(contenders, arguments.repeats)
        texts = [[reply.text for reply in replies] for replies in outputs.values()]
        alike = 100 * float(np.mean([len(set(each)) == 1 for each in zip(*texts, strict=True)]))
        results[title] = figures | {"images": len(own), "same_output_percent": alike}
    lowest = {p: min(r["speedup"][p] for r in results.values()) for p in list(models)[1:]}
    memory = {"few": few, "many": many, "ratio": many["peak_gb"] / few["peak_gb"]}
    setting = {"device": jax.devices()[0].device_kind, "model": name, "speedup": lowest}
    floor = 95 if jax.default_backend() == "cpu" else 70  # In 16 bits, close calls go either way.
    measuring.report(
        setting | results | {"memory": memory},
        arguments.json,
        ", ".join(title for title, r in results.items() if r["same_output_percent"] < floor),
    )


if __name__ == "__main__":
    main()
