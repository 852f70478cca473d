"""Which data folder the tasks read, and its word pieces as a seqio vocabulary.

Both are looked up when data is first asked for, so a task can be registered before they exist.
"""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf
import tensorflow_text

from crossvqa.data.prepared import DataDir
from crossvqa.errors import InputError, spell_argument
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path, PathLike
from crossvqa.text.chat_format import ChatPieces, are_chat_pieces
from crossvqa.text.pieces import EOS_ID, UNK_ID

_chosen: list[DataDir] = []


def get_current_data() -> DataDir:
    """Returns the folder of the innermost `use_data`, or else that of the environment."""
    return _chosen[-1] if _chosen else open_data(None)


def open_data(data_dir: PathLike | None) -> DataDir:
    """Opens `data_dir`, or else the folder that `CROSSVQA_DATA_DIR` names."""
    if not (data_dir := data_dir or os.environ.get("CROSSVQA_DATA_DIR")):
        argument = spell_argument("data_dir")
        raise InputError(f"no data folder: pass {argument}, or set CROSSVQA_DATA_DIR")
    folder = paths.as_path(data_dir)
    if not (manifest := storage.read_manifest(DataDir(folder).manifest_path)):
        raise InputError(f"{folder}: holds no prepared data; run `crossvqa prepare` on it")
    return _open(folder, manifest["prepared_at"])


@contextlib.contextmanager
def use_data(data: DataDir) -> Iterator[None]:
    """Makes the tasks read `data`, whatever the environment says."""
    _chosen.append(data)
    try:
        yield
    finally:
        _chosen.pop()


@functools.lru_cache(maxsize=1)
def _open(folder: Path, prepared_at: int) -> DataDir:
    return DataDir(folder)


class DataDirVocabulary(seqio.Vocabulary):
    """The current data folder's word pieces.

    `seqio.SentencePieceVocabulary` caches by path, so it would miss a folder prepared anew. The
    methods with an underscore are those that `seqio.Vocabulary` asks of a subclass.
    """

    @property
    def eos_id(self) -> int:
        return EOS_ID

    @property
    def unk_id(self) -> int:
        return UNK_ID

    @property
    def _base_vocab_size(self) -> int:
        return get_current_data().vocabulary.num_pieces

    def _encode(self, s: str) -> Sequence[int]:
        return list(get_current_data().vocabulary.tokenizer.encode(s))

    def _decode(self, ids: Sequence[int]) -> str:
        return str(get_current_data().vocabulary.tokenizer.decode([int(token) for token in ids]))

    def _encode_tf(self, s: tf.Tensor) -> tf.Tensor:
        return _get_tf_tokenizer().tokenize(s)

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        return _get_tf_tokenizer().detokenize(ids)


class _PythonTokenizer:
    """A tokenizer that calls back into Python, since TensorFlow has no byte-level BPE."""

    def __init__(self, pieces: ChatPieces) -> None:
        self._pieces = pieces

    def tokenize(self, texts: Any) -> tf.Tensor | tf.RaggedTensor:
        def encode(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = self._pieces.encode([text.decode() for text in texts])
            flat = [token for row in rows for token in row]
            return np.array(flat, np.int32), np.array(list(map(len, rows)), np.int64)

        texts = tf.convert_to_tensor(texts)
        found = tf.numpy_function(
            encode, [tf.reshape(texts, [-1])], [tf.int32, tf.int64], stateful=False
        )
        flat, lengths = (tf.ensure_shape(part, [None]) for part in found)
        return tf.RaggedTensor.from_row_lengths(flat, lengths) if texts.shape.rank else flat

    def detokenize(self, ids: Any) -> tf.Tensor:
        def decode(ids: np.ndarray) -> np.ndarray:
            rows = (
                self._pieces.decode(ids[place].tolist()) for place in np.ndindex(ids.shape[:-1])
            )
            return np.array([row.encode() for row in rows], object).reshape(ids.shape[:-1])

        padded = ids.to_tensor() if isinstance(ids, tf.RaggedTensor) else ids
        return tf.numpy_function(decode, [padded], tf.string, stateful=False)


# Finding the data is plain Python, which AutoGraph would try to convert.
@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def _get_tf_tokenizer() -> Any:
    return _build_tf_tokenizer(get_current_data().vocabulary.pieces)


@functools.cache
def _build_tf_tokenizer(pieces: bytes) -> Any:
    if are_chat_pieces(pieces):
        return _PythonTokenizer(ChatPieces(pieces))
    with tf.init_scope():  # It outlives the traced function that first asks for it.
        return tensorflow_text.SentencepieceTokenizer(model=pieces)
