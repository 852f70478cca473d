"""A SmolVLM's own tokens: how they lay out one turn about one image, and as word pieces.

The networks that start from such a model need its tokens as their data folder's word pieces.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jinja2.sandbox
import numpy as np
import tokenizers

from crossvqa.runtime import smolvlm
from crossvqa.runtime.smolvlm import Files
from crossvqa.text.pieces import EOS_ID, PAD_ID, UNK_ID, WORD_START
from crossvqa.text.questions import DSEP, SEP

_IMAGE, _AROUND, _WHOLE = "<image>", "<fake_token_around_image>", "<global-img>"
# The models' text has neither character, so each can stand for a delimiter.
_DELIMITERS = {SEP: "\n", DSEP: "\t"}


class ControlTokens:
    """A model's control tokens, such as <image>, which a caption or a reply could spell."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._marks = re.compile("|".join(re.escape(t) for t in tokens if t[0] in "<[") or "(?!)")

    def break_up(self, text: str) -> str:
        """Puts a space into each, so that it is read as plain text.

        >>> ControlTokens(["<image>"]).break_up("an <image> tag")
        'an < image> tag'
        """
        return self._marks.sub(lambda mark: f"{mark[0][0]} {mark[0][1:]}", text)


def make_turns(prompt: str, system: str | None, has_image: bool = True) -> list[dict[str, Any]]:
    """Returns one turn, as a model's template takes it."""
    turns = []
    if system:
        turns.append({"role": "system", "content": [{"type": "text", "text": system}]})
    image = [{"type": "image"}] if has_image else []
    turns.append({"role": "user", "content": [*image, {"type": "text", "text": prompt}]})
    return turns


class ChatFormat:
    """The layout of a turn, by a model's own template and tokenizer.

    Attributes:
        image_token: Stands where each of an image's vectors goes.
        end_tokens: Any of them ends a reply. The first is the one that the model was taught.
    """

    def __init__(self, files: Files, system: str | None = None) -> None:
        self.tokenizer = tokenizers.Tokenizer.from_file(str(files.folder / "tokenizer.json"))
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        added = self.tokenizer.get_added_tokens_decoder().values()
        self._controls = ControlTokens(token.content for token in added)
        self._system = system and self._controls.break_up(system)
        self._names = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in files.read_settings("tokenizer_config").items()
            if name.endswith("_token")
        }
        # The options are those with which transformers renders a template.
        jinja = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self._template = jinja.from_string(_read_template(files))
        [self.image_token] = self._encode(_IMAGE)
        named = self._encode(self._names.get("eos_token") or "")
        ends = files.read_settings("generation_config").get("eos_token_id") or []
        self.end_tokens: list[int] = [*named, *(ends if isinstance(ends, list) else [ends])]

    def head(self, rows: int, columns: int, tile_length: int) -> list[int]:
        """Returns the tokens to the end of an image, which is seen in tiles and then whole."""
        tile = _IMAGE * tile_length
        lines = [
            "".join(f"{_AROUND}<row_{r + 1}_col_{c + 1}>{tile}" for c in range(columns)) + "\n"
            for r in range(rows)
        ]
        tiles = "".join(lines) + "\n" if lines else ""
        return self._encode(f"{self._render('')[0]}{tiles}{_AROUND}{_WHOLE}{tile}{_AROUND}")

    def tail(self, prompt: str) -> list[int]:
        """Returns the tokens from the end of the image to where the reply begins."""
        return self._encode(self._render(self._controls.break_up(prompt))[1])

    def without_image(self, prompt: str) -> list[int]:
        """Returns all the tokens before the reply, for a prompt that has no image."""
        return self._encode(self._render(self._controls.break_up(prompt), has_image=False)[0])

    def reply(self, text: str) -> list[int]:
        """Returns the tokens of a reply, or of its start."""
        return self._encode(text and f" {self._controls.break_up(text)}")

    def decode(self, tokens: Iterable[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    def _render(self, prompt: str, has_image: bool = True) -> list[str]:
        turns = make_turns(prompt, self._system, has_image)
        text = self._template.render(messages=turns, add_generation_prompt=True, **self._names)
        return text.split(_IMAGE, 1)

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)


class Turn(NamedTuple):
    """The template's tokens: before an image, after it, and between the prompt and the reply."""

    opening: tuple[int, ...]
    after_image: tuple[int, ...]
    closing: tuple[int, ...]


def load_chat_pieces(name: str) -> bytes:
    """Returns all that `ChatPieces` needs, so that a data folder opens without the model."""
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
    """Tells whether they are a chat model's. A SentencePiece model never starts as JSON does."""
    return pieces.startswith(b"{")


class ChatPieces:
    """A chat model's tokenizer, with the methods of SentencePiece's that a `Vocabulary` uses.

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
        """Spells a token as SentencePiece would, with a mark for the space before a word."""
        if isinstance(ids, int):
            text = self._tokenizer.decode([self.order[ids]], skip_special_tokens=False)
            return _restore_delimiters(text).replace(" ", WORD_START)
        return list(map(self.id_to_piece, ids))

    def encode(self, texts: str | Sequence[str]) -> Any:
        """Returns the tokens of a text, or of each of several."""
        if isinstance(texts, str):
            return self.encode([texts])[0]
        # Byte-level BPE would join a delimiter with the white space beside it.
        parts = [self._split(text) for text in texts]
        found = self._tokenizer.encode_batch_fast(parts, True, add_special_tokens=False)
        return [self._ours[one.ids].tolist() for one in found]

    def decode(self, ids: Sequence[int]) -> str:
        return _restore_delimiters(self._tokenizer.decode(self.order[list(ids)].tolist())).strip()

    def _split(self, text: str) -> list[str]:
        for delimiter, character in _DELIMITERS.items():
            text = text.replace(character, " ").replace(delimiter, f"\0{delimiter}\0")
        parts = filter(None, (part.strip() for part in text.split("\0")))
        return [_DELIMITERS.get(part) or f" {self._controls.break_up(part)}" for part in parts]


def _read_template(files: Files) -> str:
    if (file := files.folder / "chat_template.jinja").exists():
        return file.read_text("utf-8")
    for name in ("chat_template", "tokenizer_config"):
        if template := files.read_settings(name).get("chat_template"):
            return str(template)
    raise ValueError("it has no chat template; take the model's Instruct version")


def _restore_delimiters(text: str) -> str:
    for delimiter, character in _DELIMITERS.items():
        text = text.replace(character, delimiter)
    return text
