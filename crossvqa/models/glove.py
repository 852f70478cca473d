"""GloVe vectors from a user's file."""

import numpy as np
from jaxtyping import Float

from crossvqa.errors import InputError, blame
from crossvqa.runtime import paths
from crossvqa.text.pieces import WORD_START
from crossvqa.text.vocabulary import Vocabulary


def for_pieces(file: str, vocabulary: Vocabulary, width: int) -> Float[np.ndarray, "V D"]:
    """A piece that starts a word gets that word's vector, and the others random ones as long."""
    pieces = vocabulary.tokenizer.id_to_piece(list(range(vocabulary.num_pieces)))
    wanted = {p[1:]: n for n, p in enumerate(pieces) if p.startswith(WORD_START)}
    found, number = {}, 0
    with blame(file), paths.open_text(paths.as_path(file)) as lines:
        for number, line in enumerate(lines, 1):
            word, _, numbers = line.partition(" ")
            # Some published files have "words" with spaces in them, such as ". . .".
            if word in wanted and len(numbers.split()) == width:
                with blame(f"line {number}"):
                    found[wanted.pop(word)] = np.array(numbers.split(), np.float32)
    if not found:
        raise InputError(
            f"{file}: none of its {number:,} lines is a known word and {width} numbers"
        )
    known = np.array(list(found.values()))
    table = np.random.default_rng(0).normal(0, known.std(), (len(pieces), width))
    table[list(found)] = known
    return table.astype(np.float32)
