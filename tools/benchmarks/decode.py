"""Beam search with t5-small: batch 32, beam 5, 32 tokens in and 16 out, in 32 bits."""

import functools
import importlib.util
import itertools

import measuring  # isort: skip  (It sets up the libraries below.)

import decoders
import jax
import numpy as np
import torch
import transformers

from crossvqa.text.pieces import EOS_ID

_BATCH, _INPUTS, _OUTPUTS = 32, 32, 16
_PROMPT = (
    "translate English to German: The {} {} stood beside the {} for most of the afternoon, "
    "while the children played in the garden and their parents talked about the weather."
)
_WORDS = (("old", "small", "brown", "tired"), ("dog", "horse", "farmer", "woman"), ("car", "door"))


def main() -> None:
    parser = measuring.parser(__doc__)
    text = "random weights and tokens, with no download; the default on a GPU"
    parser.add_argument("--random", action="store_true", help=text)
    arguments = parser.parse_args()
    is_random = arguments.random or decoders.DEVICE == "cuda"
    if is_random:
        torch.manual_seed(0)
        config = transformers.T5Config(decoder_start_token_id=0)
        model = transformers.T5ForConditionalGeneration(config)
        inputs = np.random.default_rng(0).integers(3, 32000, (_BATCH, _INPUTS))
    else:
        model = transformers.T5ForConditionalGeneration.from_pretrained(decoders.T5_SMALL)
        prompts = list(itertools.starmap(_PROMPT.format, itertools.product(*_WORDS)))
        tokenizer = transformers.AutoTokenizer.from_pretrained(decoders.T5_SMALL)
        inputs = np.array(tokenizer(prompts, max_length=_INPUTS, truncation=True).input_ids)
    job = decoders.Job(inputs, inputs[:, :0], _OUTPUTS, _OUTPUTS)
    all_but_eos = [token for token in range(model.config.vocab_size) if token != EOS_ID]
    loaded = {measuring.OURS: decoders.with_crossvqa(model, all_but_eos)}
    if importlib.util.find_spec("ctranslate2"):
        loaded["ctranslate2"] = decoders.with_ctranslate2(model, None, "float32")
    loaded["transformers"] = decoders.with_transformers(model)
    contenders = {name: functools.partial(decode, job) for name, decode in loaded.items()}
    figures, outputs = measuring.race(contenders, arguments.repeats)
    ours = outputs.pop(measuring.OURS)
    alike = {name: decoders.percent_alike(ours, theirs) for name, theirs in outputs.items()}
    setting = {"device": jax.devices()[0].device_kind, "random_weights": is_random}
    measuring.report(
        setting | figures | {"same_output_percent": alike},
        arguments.json,
        ", ".join(name for name, percent in alike.items() if percent < 100),
    )


if __name__ == "__main__":
    main()
