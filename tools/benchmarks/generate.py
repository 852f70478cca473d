"""Writing question-answer pairs at t5-small's size, with a forced prefix.

t5-small is first tuned for a few minutes to write a source's pairs from their controls, so that
the outputs have real lengths. The result is cached. Words of other questions stand for the
image's 18 positions and for its labels, which the peer could not read.
"""

import functools
import os
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import measuring  # isort: skip  (It sets up the libraries below.)

import decoders
import jax
import numpy as np
import torch
import transformers

import crossvqa
from crossvqa.generation.settings import Generation
from crossvqa.models.pairs import MAX_FORCED
from crossvqa.runtime import paths, storage
from crossvqa.scenes.sources import Scenes
from crossvqa.text import questions
from crossvqa.text.answers import rank_answers
from crossvqa.text.pieces import PAD_ID

_SEP = "<extra_id_0>"
_STAND_INS, _INPUTS, _TARGETS = 18 + 14, 18 + 16 + 16, 24
_TUNING_STEPS, _TUNING_BATCH = 120, 16
_BATCH, _JOBS = Generation.batch_size, 2


def read_pairs(source: str | None) -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        path = source or Scenes().write(paths.as_path(folder) / "scenes")["blurred"]
        records = [r for r in crossvqa.records(path) if r["question"] and r["answers"]]
    pairs = [
        (questions.to_model_text(r["question"]), rank_answers(r["answers"])[0]) for r in records
    ]
    return random.Random(0).sample(pairs, len(pairs))


def encode(pairs: Sequence[tuple[str, str]], tokenizer: Any) -> dict[str, np.ndarray]:
    prefixes = [questions.find_prefix(question) for question, _ in pairs]
    controls = [f"{p}{_SEP} {answer}" for p, (_, answer) in zip(prefixes, pairs, strict=True)]
    targets = tokenizer([f"{question}{_SEP} {answer}" for question, answer in pairs]).input_ids
    words = [row[-4] for row in targets if len(row) > 4]
    stand_ins = np.random.default_rng(0).choice(words, (len(pairs), _STAND_INS))

    def padded(rows: Sequence[list[int]], length: int) -> np.ndarray:
        return np.array([(row + [PAD_ID] * length)[:length] for row in rows])

    return {
        "inputs": np.hstack(
            [stand_ins, padded(tokenizer(controls).input_ids, _INPUTS - _STAND_INS)]
        ),
        "prefixes": padded(tokenizer(prefixes, add_special_tokens=False).input_ids, MAX_FORCED),
        "targets": padded(targets, _TARGETS),
    }


def tuned(inputs: np.ndarray, targets: np.ndarray) -> Any:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    folder = cache / "crossvqa" / storage.fingerprint(inputs.tolist(), targets.tolist())
    if not (folder / "model.safetensors").exists():
        torch.manual_seed(0)
        model = transformers.T5ForConditionalGeneration.from_pretrained(decoders.T5_SMALL)
        optimizer = torch.optim.AdamW(model.to(decoders.DEVICE).parameters(), 1e-3, fused=True)
        batches = (
            torch.tensor(x).to(decoders.DEVICE).split(_TUNING_BATCH) for x in (inputs, targets)
        )
        for given, wanted in zip(*batches, strict=True):
            given, wanted = (x[:, x.any(0)] for x in (given, wanted))
            labels = wanted.masked_fill(wanted == PAD_ID, -100)
            model(given, given != PAD_ID, labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        model.save_pretrained(folder)
    return transformers.T5ForConditionalGeneration.from_pretrained(folder)


def main() -> None:
    parser = measuring.parser(__doc__, repeats=3)
    data = os.environ.get("CROSSVQA_TEST_DATA")
    text = "questions with answers; by default CROSSVQA_TEST_DATA's VQA v2 text, else drawn scenes"
    parser.add_argument("--source", default=data and f"{data}/vqa2_text", help=text)
    arguments = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(decoders.T5_SMALL)
    rows = encode(read_pairs(arguments.source), tokenizer)
    taught = slice(_BATCH * _JOBS, _BATCH * _JOBS + _TUNING_STEPS * _TUNING_BATCH)
    model = tuned(rows["inputs"][taught], rows["targets"][taught])
    pieces = sorted(set(rows["targets"].flat) - {PAD_ID, tokenizer.unk_token_id})
    batches = [slice(start, start + _BATCH) for start in range(0, taught.start, _BATCH)]
    jobs = [decoders.Job(rows["inputs"][b], rows["prefixes"][b], 1, _TARGETS) for b in batches]

    def write(decode: decoders.Decode, jobs: Sequence[decoders.Job]) -> list[list[int]]:
        return [tokens for job in jobs for tokens in decode(job)]

    loaded = {
        measuring.OURS: decoders.with_crossvqa(model, None),
        f"{measuring.OURS}_cut_vocabulary": decoders.with_crossvqa(model, pieces),
        "ctranslate2": decoders.with_ctranslate2(model, None, "float32"),
        "ctranslate2_int8": decoders.with_ctranslate2(model, None, "int8"),
    }
    contenders = {name: functools.partial(write, decode, jobs) for name, decode in loaded.items()}
    figures, outputs = measuring.race(contenders, arguments.repeats)
    ours = outputs.pop(measuring.OURS)
    unforced = [decoders.Job(job.inputs, job.prefixes[:, :0], 1, _TARGETS) for job in jobs]
    outputs["no_forced_prefix"] = write(loaded[measuring.OURS], unforced)
    alike = {name: decoders.percent_alike(ours, theirs) for name, theirs in outputs.items()}
    setting = {
        "device": jax.devices()[0].device_kind,
        "source": Path(arguments.source or "drawn scenes").name,
        "pairs": len(ours),
        "cut_vocabulary": len(pieces),
        "mean_tokens": float(np.mean([len(tokens) + 1 for tokens in ours])),
        "example": tokenizer.decode(ours[0]),
    }
    measuring.report(
        setting | figures | {"same_output_percent": alike},
        arguments.json,
        "ctranslate2" if alike["ctranslate2"] < 95 else "",
    )


if __name__ == "__main__":
    main()
