"""What the host adds to each step of a `flax:` model's writing, with almost no network.

Each of 64 replies is about an image of its own, and half are drawn. The host's time is all of the
call but its waits for the device, so it counts the work on prompts and on the replies' text too.
"""

import pathlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import measuring  # isort: skip  (It sets up the libraries below.)

import jax
import numpy as np
from PIL import Image

from crossvqa.chat import device_steps, specs
from crossvqa.chat.interface import ONE_TILE, ChatSettings, Request

_REPLIES, _TOKENS = 64, 32


def main() -> None:
    arguments = measuring.parser(__doc__, repeats=21).parse_args()
    sys.path.append(str(pathlib.Path(__file__).parents[2] / "tests"))
    import tiny_models

    prompts = [f"Ask question {n} about this image, in a few words." for n in range(_REPLIES)]
    with tempfile.TemporaryDirectory() as folder:
        tiny_models.save_idefics3(folder, prompts)
        model = specs.load_backend(f"flax:{folder}", ChatSettings(processor=ONE_TILE))
    pixels = np.random.default_rng(0).integers(0, 256, (_REPLIES, 32, 32, 3), np.uint8)
    images = list(map(Image.fromarray, pixels))
    requests = [
        Request(prompt, "What", "\N{ARABIC QUESTION MARK}", _TOKENS, n if n % 2 else None)
        for n, prompt in enumerate(prompts)
    ]
    replies = model.complete(images, requests)  # It compiles, and encodes the images.
    on_device: list[float] = []

    def time_on_device(step: Callable[..., Any]) -> Callable[..., Any]:
        """Dispatching a step is the host's work, and waiting for it is not."""

        def timed(*inputs: Any) -> Any:
            outputs, start = step(*inputs), time.perf_counter()
            jax.block_until_ready(outputs)
            on_device.append(time.perf_counter() - start)
            return outputs

        return timed

    steps = {n: time_on_device(getattr(device_steps, n)) for n in ("read_prompts", "write_replies")}
    whole, on_host = [], []
    with (
        mock.patch.multiple(device_steps, **steps),
        mock.patch("jax.device_get", wraps=jax.device_get) as download,
    ):
        for _ in range(arguments.repeats):
            on_device.clear()
            start = time.perf_counter()
            model.complete(images, requests)
            whole.append(1000 * (time.perf_counter() - start) / _TOKENS)
            on_host.append(whole[-1] - 1000 * sum(on_device) / _TOKENS)
    figures = {
        "replies": _REPLIES,
        "tokens": _TOKENS,
        "replies_of_full_length": sum(reply.failure == "cut_off" for reply in replies),
        "host_ms_a_token": statistics.median(on_host),
        "whole_ms_a_token": statistics.median(whole),
        "tokens_a_dispatch": _TOKENS / len(on_device),
        "tokens_a_download": _TOKENS * arguments.repeats / download.call_count,
    }
    measuring.report(figures, arguments.json)


if __name__ == "__main__":
    main()
