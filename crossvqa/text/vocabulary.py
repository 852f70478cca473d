"""Everything that the models take from the training text: word pieces and class lists."""

import dataclasses
import functools
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sentencepiece

from crossvqa.architectures.published import ARCHITECTURES
from crossvqa.errors import InputError
from crossvqa.runtime import hosts, hub, storage
from crossvqa.runtime.paths import Path
from crossvqa.text import questions
from crossvqa.text.chat_format import ChatPieces, are_chat_pieces, load_chat_pieces
from crossvqa.text.english import labels
from crossvqa.text.english.categories import CATEGORIES, categorize
from crossvqa.text.pieces import EOS_ID, PAD_ID, UNK_ID, WITHOUT_T5, load_t5_pieces, train_pieces

NO_STYLE = -1  # A caption's.
RARE = "?"  # No normalised answer is this.
PIECES_FILE = "pieces.model"

_MANIFEST = "vocabulary.json"


@dataclasses.dataclass(frozen=True)
class VocabularySizes:
    """Upper limits; little text gives less.

    Attributes:
        pieces: SentencePiece tokens.
        answers: Classes of the classifier and the tagger: the most frequent top answers.
        prefixes: The tagger's prefix classes, for each style.
        labels: Words that the detector looks for.
    """

    pieces: int = 8000
    answers: int = 3129
    prefixes: int = 200
    labels: int = 1600


class TrainingText(NamedTuple):
    """A question with its normalised answers, the most common first; or a caption, no style."""

    style: str | None
    text: str
    answers: Sequence[str] = ()
    category: str | None = None


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Word pieces and class lists. A class's id is its place in its list.

    Attributes:
        pieces: The SentencePiece model's bytes, or what `load_chat_pieces` gives.
        used_pieces: The ids of those that the training text and the labels have, and of the marks.
        category_map: The categories that a user's map or table gave to answers.
        pair_counts: Style, then prefix, then top answer (`RARE` if not in `answers`, "" if it has
            none), to count.
    """

    pieces: bytes = dataclasses.field(repr=False, compare=False)
    used_pieces: list[int]
    styles: list[str]
    prefixes: list[str]
    categories: list[str]
    answers: list[str]
    labels: list[str]
    category_map: dict[str, str]
    pair_counts: dict[str, dict[str, dict[str, int]]]

    @functools.cached_property
    def tokenizer(self) -> Any:
        return _make_tokenizer(self.pieces)

    @functools.cached_property
    def fingerprint(self) -> str:
        return storage.fingerprint(hashlib.sha256(self.pieces).hexdigest(), _get_lists(self))

    @property
    def num_pieces(self) -> int:
        return int(self.tokenizer.get_piece_size())

    @property
    def sep_id(self) -> int:
        return int(self.tokenizer.piece_to_id(questions.SEP))

    @functools.cached_property
    def answer_counts(self) -> dict[str, Counter[str]]:
        """By style, how often each is the top answer, as `pair_counts` has it."""
        return {
            style: sum(map(Counter, by_prefix.values()), Counter[str]())
            for style, by_prefix in self.pair_counts.items()
        }

    def category(self, answer: str) -> str:
        return categorize(answer, self.category_map)

    def encode(self, texts: Iterable[str], length: int, add_eos: bool = True) -> np.ndarray:
        """Returns a row of tokens for each text, cut or padded to `length` as the tasks do it."""
        tail = ([EOS_ID] if add_eos else []) + [PAD_ID] * length
        rows = [(tokens + tail)[:length] for tokens in self.tokenizer.encode(list(texts))]
        return np.array(rows, np.int32).reshape(-1, length)

    def decode(self, tokens: Iterable[int]) -> str:
        """Returns the text before EOS, or "" if a token has no text, like the unknown piece."""
        ids = [*map(int, tokens), EOS_ID]
        ids = ids[: ids.index(EOS_ID)]
        known = all(UNK_ID < token < self.num_pieces for token in ids)
        return str(self.tokenizer.decode(ids)) if ids and known else ""

    @hosts.on_lead
    def save(self, folder: Path) -> None:
        with storage.stage(folder, _MANIFEST) as draft:
            draft.mkdir()
            (draft / PIECES_FILE).write_bytes(self.pieces)
            storage.write_manifest(draft / _MANIFEST, **_get_lists(self))

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        if not (fields := storage.read_manifest(folder / _MANIFEST)):
            raise InputError(f"{folder}: no vocabulary here; run `crossvqa prepare`")
        return cls(pieces=(folder / PIECES_FILE).read_bytes(), **fields)


def _get_lists(vocabulary: Vocabulary) -> dict[str, object]:
    names = [field.name for field in dataclasses.fields(vocabulary) if field.compare]
    return {name: getattr(vocabulary, name) for name in names}


def train_vocabulary(
    texts: Iterable[TrainingText],
    sizes: VocabularySizes,
    category_map: Mapping[str, str],
    pieces_from: str | None = None,
    more_labels: Sequence[str] = (),
) -> Vocabulary:
    """Learns a vocabulary from training text. The same text always gives the same one."""
    sentences: Counter[str] = Counter()
    things: Counter[str] = Counter()
    other_answers: set[str] = set()
    top_answers: Counter[str] = Counter()
    pairs: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    named: dict[str, Counter[str]] = defaultdict(Counter)
    for style, text, answers, category in texts:
        top = answers[0] if answers else ""
        sentences.update([questions.to_model_text(text), *answers[:1]])
        other_answers.update(answers[1:])
        things.update(labels.find_things(questions.split_words(text)))
        if style is not None:
            pairs[style][questions.find_prefix(text)][top] += 1
        if top:
            top_answers[top] += 1
        if top and category:
            named[top][category] += 1
    things.update({answer: n for answer, n in top_answers.items() if labels.is_label(answer)})
    categories = {answer: _take_commonest(votes, 1)[0] for answer, votes in named.items()}
    categories |= category_map
    category_names = [*CATEGORIES, *sorted(set(categories.values()) - set(CATEGORIES))]
    sentences.update([*category_names, *more_labels])
    answer_list = _take_commonest(top_answers, sizes.answers)
    pair_counts = {
        style: _keep_frequent_pairs(pairs[style], sizes.prefixes, set(answer_list))
        for style in sorted(pairs)
    }
    label_list = list(dict.fromkeys([*_take_commonest(things, sizes.labels), *more_labels]))
    pieces = _load_pieces(pieces_from) if pieces_from else train_pieces(sentences, sizes.pieces)
    tokenizer = _make_tokenizer(pieces)
    marks = (EOS_ID, *map(tokenizer.piece_to_id, (questions.SEP, questions.DSEP)))
    used = set(marks).union(*tokenizer.encode([*sentences, *other_answers, *label_list]))
    return Vocabulary(
        pieces=pieces,
        used_pieces=sorted(used - {UNK_ID}),
        styles=sorted(pairs),
        prefixes=sorted(set().union(*pair_counts.values())),
        categories=category_names,
        answers=answer_list,
        labels=label_list,
        category_map=categories,
        pair_counts=pair_counts,
    )


def _load_pieces(name: str) -> bytes:
    with hub.open_model(name, "config.json", ways_on=WITHOUT_T5) as folder:
        file = folder / "config.json"
        kind = file.exists() and json.loads(file.read_bytes()).get("model_type")
    return load_chat_pieces(name) if kind in ARCHITECTURES else load_t5_pieces(name)


def _make_tokenizer(pieces: bytes) -> Any:
    if are_chat_pieces(pieces):
        return ChatPieces(pieces)
    return sentencepiece.SentencePieceProcessor(model_proto=pieces)


def _take_commonest(counts: Mapping[str, int], limit: int) -> list[str]:
    return sorted(counts, key=lambda key: (-counts[key], key))[:limit]


def _keep_frequent_pairs(
    pairs: Mapping[str, Counter[str]], limit: int, answers: set[str]
) -> dict[str, dict[str, int]]:
    totals = {prefix: votes.total() for prefix, votes in pairs.items() if prefix}
    frequent: dict[str, Counter[str]] = defaultdict(Counter)
    for prefix in _take_commonest(totals, limit):
        for answer, count in pairs[prefix].items():
            frequent[prefix][answer if answer in answers or not answer else RARE] += count
    return {prefix: dict(votes) for prefix, votes in frequent.items()}
