"""A chat model's own tokens as a data folder's word pieces, for the networks that start from it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tokenizers

from crossvqa.runtime import smolvlm
from crossvqa.text.chat_format import ChatFormat, ControlTokens
from crossvqa.text.pieces import EOS_ID, PAD_ID, UNK_ID, WORD_START
from crossvqa.text.questions import DSEP, SEP

# The models' text has neither character, so each can stand for a delimiter.
_DELIMITERS = {SEP: "\n", DSEP: "\t"}


class Turn(NamedTuple):
    """The template's tokens: before an image, after it, and between the prompt and the reply."""

    opening: tuple[int, ...]
    after_image: tuple[int, ...]
    closing: tuple[int, ...]


def chat_pieces(name: str) -> bytes:
    """All that `ChatPieces` needs, so that a data folder opens without the model."""
    with smolvlm.open_files(name) as files:
        chat = ChatFormat(files)
        head, added = chat.head(0, 0, 1), chat.tokenizer.get_added_tokens_decoder()
        end, place = chat.end_tokens[0], head.index(chat.image_token)
        turn = head[:place], head[place + 1 :], chat.tail("")
        # Padding and the unknown piece are never read, so any tokens will do that text cannot have.
        pad, unknown, *_ = sorted({*added} - {end, *head, *turn[-1]})
        tokenizer = json.loads(chat.tokenizer.to_str())
    stored = {"tokenizer": tokenizer, "marks": [pad, end, unknown], "turn": turn}
    return json.dumps(stored, sort_keys=True).encode()


def are_chat_pieces(pieces: bytes) -> bool:
    """A SentencePiece model never starts as JSON does."""
    return pieces.startswith(b"{")


class ChatPieces:
    """Has the methods of SentencePiece's processor that a `Vocabulary` uses.

    Attributes:
        order: The model's own id for each of ours. They differ only where padding, EOS and the
            unknown piece have been given their usual places.
    """

    def __init__(self, pieces: bytes) -> None:
        stored = json.loads(pieces)
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(stored["tokenizer"]))
        added = self._tokenizer.get_added_tokens_decoder().values()
        self._controls = ControlTokens(token.content for token in added)
        self.order = np.arange(self._tokenizer.get_vocab_size())
        for ours, theirs in zip((PAD_ID, EOS_ID, UNK_ID), stored["marks"], strict=True):
            swapped = [ours, np.flatnonzero(self.order == theirs)[0]]
            self.order[swapped] = self.order[swapped[::-1]]
        self._ours = np.argsort(self.order)
        self.turn = Turn(*(tuple(self._ours[part].tolist()) for part in stored["turn"]))

    def get_piece_size(self) -> int:
        return len(self.order)

    def piece_to_id(self, delimiter: str) -> int:
        return self.encode(delimiter)[0]

    def id_to_piece(self, ids: int | Sequence[int]) -> Any:
        """Spelled as SentencePiece would, with a mark for the space before a word."""
        if isinstance(ids, int):
            text = self._tokenizer.decode([self.order[ids]], skip_special_tokens=False)
            return _with_delimiters(text).replace(" ", WORD_START)
        return list(map(self.id_to_piece, ids))

    def encode(self, texts: str | Sequence[str]) -> Any:
        """The tokens of a text, or of each of several."""
        if isinstance(texts, str):
            return self.encode([texts])[0]
        # Byte-level BPE would join a delimiter with the white space beside it.
        parts = [self._parts(text) for text in texts]
        found = self._tokenizer.encode_batch_fast(parts, True, add_special_tokens=False)
        return [self._ours[one.ids].tolist() for one in found]

    def decode(self, ids: Sequence[int]) -> str:
        return _with_delimiters(self._tokenizer.decode(self.order[list(ids)].tolist())).strip()

    def _parts(self, text: str) -> list[str]:
        for delimiter, character in _DELIMITERS.items():
            text = text.replace(character, " ").replace(delimiter, f"\0{delimiter}\0")
        parts = filter(None, (part.strip() for part in text.split("\0")))
        return [_DELIMITERS.get(part) or f" {self._controls.broken_up(part)}" for part in parts]


def _with_delimiters(text: str) -> str:
    for delimiter, character in _DELIMITERS.items():
        text = text.replace(character, delimiter)
    return text
