"""CLIP's byte-pair tokenizer, from the files that come with a model."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

_PIECES = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


def tokenize(folder: Path, texts: Sequence[str], max_length: int) -> Int[np.ndarray, "L T"]:
    """Returns start, text and end tokens, padded with zeros to one of a few lengths."""
    tokenizer = _load(folder)
    start, end = (tokenizer.token_to_id(f"<|{edge}oftext|>") for edge in ("start", "end"))
    encodings = tokenizer.encode_batch(list(texts), add_special_tokens=False)
    rows = [[start, *encoding.ids[: max_length - 2], end] for encoding in encodings]
    width = min(-(-max(map(len, rows)) // 8) * 8, max_length)
    return np.array([row + [0] * (width - len(row)) for row in rows], np.int32)


@functools.lru_cache(maxsize=1)
def _load(folder: Path) -> Tokenizer:
    # transformers saves one file; the published models hold a vocabulary and its merges.
    if (folder / "tokenizer.json").exists():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    files = (str(folder / "vocab.json"), str(folder / "merges.txt"))
    tokenizer = Tokenizer(models.BPE.from_file(*files, end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_PIECES), behavior="removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    return tokenizer
