"""One T5's beam search in crossvqa, transformers and CTranslate2.

The peers cannot read an image's features, so all three read tokens. Each function loads the
weights, and returns a function from a `Job` to each row's best tokens, without EOS.
"""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from flax import nnx
from measuring import THREADS

from crossvqa.models import t5
from crossvqa.models.generator import Generator, GeneratorConfig
from crossvqa.models.model import DataInfo
from crossvqa.text.pieces import EOS_ID, PAD_ID
from crossvqa.training.steps import overwrite, split

T5_SMALL, WIDTH = "google-t5/t5-small", 5
DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"

torch.set_num_threads(THREADS)
jax.config.update("jax_default_matmul_precision", "highest")  # A GPU would round to TF32.


@dataclasses.dataclass(frozen=True)
class Job:
    """A batch of padded rows. Every decoder keeps five beams to the end, with no length penalty."""

    inputs: np.ndarray
    prefixes: np.ndarray
    min_length: int
    max_length: int


Decode = Callable[[Job], list[list[int]]]


def with_crossvqa(model: Any, pieces: Sequence[int] | None) -> Decode:
    """It has no `min_length`. Leave EOS out of `pieces` instead."""
    sizes = t5.read_sizes(model.config.to_dict())
    config = GeneratorConfig(**sizes, beam_width=WIDTH, beam_alpha=0.0)
    used = None if pieces is None else tuple(pieces)
    info = DataInfo(model.config.vocab_size, 0, 1, 1, 1, 1, np.ones((2, 2, 1), "f"), used)
    graph, *shapes = jax.eval_shape(lambda: split(config.build(info, nnx.Rngs(0))))
    blank = jax.tree.map(lambda x: jax.device_put(np.zeros(x.shape, x.dtype)), shapes)
    weights = {name: x.detach().cpu().numpy() for name, x in model.state_dict().items()}
    parts = overwrite(dict(enumerate(blank)), dict(t5.rename_weights(weights, sizes)))
    generator = nnx.merge(graph, *parts.values())

    def decode(job: Job) -> list[list[int]]:
        return _unpadded(np.asarray(_search(generator, job.inputs, job.prefixes, job.max_length)))

    return decode


def with_transformers(model: Any) -> Decode:
    """It takes no prefixes."""
    model = model.to(DEVICE).eval()

    def decode(job: Job) -> list[list[int]]:
        inputs = torch.from_numpy(job.inputs).long().to(DEVICE)
        written = model.generate(
            inputs,
            attention_mask=inputs != PAD_ID,
            num_beams=WIDTH,
            length_penalty=0.0,
            min_new_tokens=job.min_length,
            max_new_tokens=job.max_length,
        )
        return _unpadded(written[:, 1:].cpu().numpy())

    return decode


def with_ctranslate2(model: Any, pieces: Sequence[int] | None, compute_type: str) -> Decode:
    import ctranslate2
    from ctranslate2.converters.transformers import T5Loader

    names = ["<pad>", "</s>", "<unk>", *map(str, range(3, model.config.vocab_size))]
    ids = {name: number for number, name in enumerate(names)}
    spec = T5Loader().get_model_spec(model.cpu())
    spec.register_source_vocabulary(names)
    spec.register_target_vocabulary(names)
    spec.config.bos_token = spec.config.decoder_start_token = names[PAD_ID]
    spec.validate()
    spec.optimize()
    with tempfile.TemporaryDirectory() as folder:
        spec.save(folder)
        if pieces:  # A line with no source words lists the tokens that are always allowed.
            Path(folder, "vmap.txt").write_text("\t" + " ".join(names[i] for i in pieces) + "\n")
        translator = ctranslate2.Translator(
            folder, DEVICE, compute_type=compute_type, intra_threads=THREADS
        )

    def spelled(rows: np.ndarray) -> list[list[str]]:
        return [[names[token] for token in row if token != PAD_ID] for row in rows]

    def decode(job: Job) -> list[list[int]]:
        results = translator.translate_batch(
            spelled(job.inputs),
            spelled(job.prefixes) if job.prefixes.size else None,
            beam_size=WIDTH,
            num_hypotheses=WIDTH,
            length_penalty=0,
            min_decoding_length=job.min_length,
            max_decoding_length=job.max_length,
            use_vmap=bool(pieces),
        )
        return [[ids[name] for name in result.hypotheses[0]] for result in results]

    return decode


def percent_alike(ours: Sequence[list[int]], theirs: Sequence[list[int]]) -> float:
    return 100 * float(np.mean([a == b for a, b in zip(ours, theirs, strict=True)]))


@functools.partial(jax.jit, static_argnums=3)
def _search(model: Generator, tokens: jax.Array, prefixes: jax.Array, length: int) -> jax.Array:
    return model.search(model.tokens(tokens), tokens != PAD_ID, 0, prefixes, length).tokens[:, 0]


def _unpadded(rows: np.ndarray) -> list[list[int]]:
    return [row[: [*row, EOS_ID].index(EOS_ID)] for row in rows.tolist()]
