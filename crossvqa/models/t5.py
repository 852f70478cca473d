"""Published T5 and Flan-T5 weights, renamed and rescaled for the generator."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from crossvqa.errors import InputError
from crossvqa.models.transformer import POSITION_GAIN
from crossvqa.runtime import hub
from crossvqa.text.pieces import WITHOUT_T5, load_t5_pieces
from crossvqa.text.vocabulary import Vocabulary

_NUM_SEGMENTS = 7


def load(name: str, config: Any, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
    """Returns arrays by their paths in a generator, if its `config` and `vocabulary` fit them."""
    if vocabulary.pieces != load_t5_pieces(name):
        raise InputError(
            f"{name} needs its own word pieces; prepare the data with "
            f"--gin.Preparation.pieces_from={name}"
        )
    with hub.open_model(name, "config.json", "model.safetensors", ways_on=WITHOUT_T5) as folder:
        sizes = sizes_of(json.loads((folder / "config.json").read_bytes()))
        given = vars(config) | {"head_width": config.head_width or config.width // config.num_heads}
        if wrong := [f"{key} = {size}" for key, size in sizes.items() if given[key] != size]:
            raise ValueError(f"it needs a GeneratorConfig with {', '.join(wrong)}")
        return dict(renamed(safetensors.numpy.load_file(folder / "model.safetensors"), sizes))


def sizes_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `GeneratorConfig`, from a T5's `config.json`."""
    activation = config.get("feed_forward_proj", "relu")
    is_even = config.get("num_decoder_layers", config.get("num_layers")) == config.get("num_layers")
    if config.get("model_type") != "t5" or activation not in ("relu", "gated-gelu") or not is_even:
        raise ValueError("it is not shaped like T5 or Flan-T5")
    names = {"width": "d_model", "mlp_width": "d_ff", "head_width": "d_kv"}
    names |= {"num_heads": "num_heads", "num_layers": "num_layers"}
    return {ours: config[theirs] for ours, theirs in names.items()} | {
        "gated": activation != "relu"
    }


def renamed(
    weights: Mapping[str, np.ndarray], sizes: Mapping[str, Any]
) -> Iterator[tuple[str, np.ndarray]]:
    tokens = weights["shared.weight"]
    yield "tokens/table", tokens / sizes["width"] ** 0.5
    yield "gain", tokens.std()
    # At first, text reaches the encoder just as T5 knows it.
    yield "segments/table", np.zeros((_NUM_SEGMENTS, sizes["width"]))
    if sizes["gated"]:
        yield "output/table", weights["lm_head.weight"]
    mlp = {"gate": "wi_0", "expand": "wi_1"} if sizes["gated"] else {"expand": "wi"}
    for stack in ("encoder", "decoder"):
        attentions = {"attention": "SelfAttention"}
        attentions |= {"cross": "EncDecAttention"} if stack == "decoder" else {}
        bias = weights[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        yield f"{stack}/positions/table", bias / POSITION_GAIN
        yield f"{stack}/norm/scale", weights[f"{stack}.final_layer_norm.weight"]
        for index in range(sizes["num_layers"]):
            ours, theirs = f"{stack}/layers/{index}", f"{stack}.block.{index}.layer"
            for number, (part, kind) in enumerate(attentions.items()):
                yield f"{ours}/{part}/norm/scale", weights[f"{theirs}.{number}.layer_norm.weight"]
                for role in ("query", "key", "value", "out"):
                    kernel = weights[f"{theirs}.{number}.{kind}.{role[0]}.weight"].T
                    scale = sizes["head_width"] ** 0.5 if role == "query" else 1
                    yield f"{ours}/{part}/{role}/kernel", scale * kernel
            last = f"{theirs}.{len(attentions)}"
            yield f"{ours}/mlp_norm/scale", weights[f"{last}.layer_norm.weight"]
            for role, short in (mlp | {"contract": "wo"}).items():
                yield f"{ours}/{role}/kernel", weights[f"{last}.DenseReluDense.{short}.weight"].T
