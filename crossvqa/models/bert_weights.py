"""A published BERT's weights, renamed for a transformer's text layers."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, models

from crossvqa.models.bert import MAX_POSITIONS
from crossvqa.runtime import hub
from crossvqa.text.pieces import EOS_ID, WORD_START
from crossvqa.text.vocabulary import Vocabulary

Weights = Mapping[str, np.ndarray]
Renamed = Iterator[tuple[str, np.ndarray]]

_SIZES = {
    "width": "hidden_size",
    "mlp_width": "intermediate_size",
    "num_heads": "num_attention_heads",
}


def load(name: str, config: Any, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
    """Returns arrays by their paths. Each of our pieces gets the mean of BERT's that spell it."""
    files = ("config.json", "model.safetensors", "vocab.txt")
    ways_on = "set TransformerConfig.bert to a folder with a copy, or to None to start at random"
    with hub.open_model(name, *files, ways_on=ways_on) as folder:
        sizes = json.loads((folder / "config.json").read_bytes())
        wrong = [f"{k} = {sizes[v]}" for k, v in _SIZES.items() if getattr(config, k) != sizes[v]]
        if wrong or config.text_layers > sizes["num_hidden_layers"]:
            needs = [*wrong, f"at most {sizes['num_hidden_layers']} text_layers"]
            raise ValueError(f"it needs a TransformerConfig with {', '.join(needs)}")
        weights = {  # Older checkpoints have a prefix, and TensorFlow's names for a norm's arrays.
            key.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): array
            for key, array in safetensors.numpy.load_file(folder / "model.safetensors").items()
        }
        spelling = models.WordPiece.from_file(str(folder / "vocab.txt"), unk_token="[UNK]")
        return dict(text_weights(weights, _spelled(Tokenizer(spelling), vocabulary), config))


def text_weights(weights: Weights, ids: list[list[int]], config: Any) -> Renamed:
    """`ids` spells each of our pieces in BERT's, and then the start and mask marks."""
    table, positions, types = (
        weights[f"embeddings.{name}_embeddings.weight"]
        for name in ("word", "position", "token_type")
    )
    vectors = np.array([table[own].mean(axis=0) for own in ids]) * config.width**-0.5
    yield "words/pieces/table", vectors[:-2]
    yield "words/marks/table", vectors[-2:]
    yield "words/positions", positions[:MAX_POSITIONS] + types[0]
    yield from norm(weights, "embeddings.LayerNorm", "encoder/text_norm")
    for n in range(config.text_layers):
        yield from layer(weights, f"encoder.layer.{n}", f"encoder/text_layers/{n}")


def layer(weights: Weights, theirs: str, ours: str) -> Renamed:
    yield from attention(weights, f"{theirs}.attention", f"{ours}/attention")
    yield from mlp(weights, f"{theirs}.intermediate", f"{theirs}.output", f"{ours}/mlp")


def attention(weights: Weights, theirs: str, ours: str, part: str = "self") -> Renamed:
    for role in ("query", "key", "value"):
        yield from dense(weights, f"{theirs}.{part}.{role}", f"{ours}/{role}")
    yield from dense(weights, f"{theirs}.output.dense", f"{ours}/out")
    yield from norm(weights, f"{theirs}.output.LayerNorm", f"{ours}/norm")


def mlp(weights: Weights, first: str, second: str, ours: str) -> Renamed:
    yield from dense(weights, f"{first}.dense", f"{ours}/expand")
    yield from dense(weights, f"{second}.dense", f"{ours}/contract")
    yield from norm(weights, f"{second}.LayerNorm", f"{ours}/norm")


def dense(weights: Weights, theirs: str, ours: str) -> Renamed:
    yield f"{ours}/kernel", weights[f"{theirs}.weight"].T
    yield f"{ours}/bias", weights[f"{theirs}.bias"]


def norm(weights: Weights, theirs: str, ours: str) -> Renamed:
    yield f"{ours}/scale", weights[f"{theirs}.weight"]
    yield f"{ours}/bias", weights[f"{theirs}.bias"]


def _spelled(bert: Tokenizer, vocabulary: Vocabulary) -> list[list[int]]:
    marks = bert.get_vocab()

    def spell(piece: str) -> list[int]:
        is_inner = not piece.startswith(WORD_START)
        if is_inner and (whole := bert.token_to_id(f"##{piece}")) and piece.isalnum():
            return [whole]
        return bert.encode(piece.lstrip(WORD_START)).ids or [marks["[UNK]"]]

    ids = [spell(vocabulary.tokenizer.id_to_piece(n)) for n in range(vocabulary.num_pieces)]
    ids[EOS_ID] = [marks["[SEP]"]]
    return [*ids, [marks["[CLS]"]], [marks["[MASK]"]]]
