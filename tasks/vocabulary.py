"""The data folder's word pieces as a seqio vocabulary that can be named before they exist."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf
import tensorflow_text

from crossvqa.tasks.location import current_data
from crossvqa.text.chat_format import ChatPieces, are_chat_pieces
from crossvqa.text.pieces import EOS_ID, UNK_ID


class DataDirVocabulary(seqio.Vocabulary):
    """`seqio.SentencePieceVocabulary` caches by path, so it would miss a folder prepared anew."""

    @property
    def eos_id(self) -> int:
        return EOS_ID

    @property
    def unk_id(self) -> int:
        return UNK_ID

    @property
    def _base_vocab_size(self) -> int:
        return current_data().vocabulary.num_pieces

    def _encode(self, s: str) -> Sequence[int]:
        return list(current_data().vocabulary.tokenizer.encode(s))

    def _decode(self, ids: Sequence[int]) -> str:
        return str(current_data().vocabulary.tokenizer.decode([int(token) for token in ids]))

    def _encode_tf(self, s: tf.Tensor) -> tf.Tensor:
        return _current_tf_tokenizer().tokenize(s)

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        return _current_tf_tokenizer().detokenize(ids)


class _PythonTokenizer:
    """TensorFlow has no byte-level BPE, so a dataset calls back into Python."""

    def __init__(self, pieces: ChatPieces) -> None:
        self._pieces = pieces

    def tokenize(self, texts: Any) -> tf.Tensor | tf.RaggedTensor:
        def encode(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = self._pieces.encode([text.decode() for text in texts])
            flat = [token for row in rows for token in row]
            return np.array(flat, np.int32), np.array(list(map(len, rows)), np.int64)

        texts = tf.convert_to_tensor(texts)
        found = tf.numpy_function(encode, [tf.reshape(texts, [-1])], [tf.int32, tf.int64], False)
        flat, lengths = (tf.ensure_shape(part, [None]) for part in found)
        return tf.RaggedTensor.from_row_lengths(flat, lengths) if texts.shape.rank else flat

    def detokenize(self, ids: Any) -> tf.Tensor:
        def decode(ids: np.ndarray) -> np.ndarray:
            rows = (
                self._pieces.decode(ids[place].tolist()) for place in np.ndindex(ids.shape[:-1])
            )
            return np.array([row.encode() for row in rows], object).reshape(ids.shape[:-1])

        padded = ids.to_tensor() if isinstance(ids, tf.RaggedTensor) else ids
        return tf.numpy_function(decode, [padded], tf.string, False)


# Finding the data is plain Python, which AutoGraph would try to convert.
@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def _current_tf_tokenizer() -> Any:
    return _tf_tokenizer(current_data().vocabulary.pieces)


@functools.cache
def _tf_tokenizer(pieces: bytes) -> Any:
    if are_chat_pieces(pieces):
        return _PythonTokenizer(ChatPieces(pieces))
    with tf.init_scope():  # It outlives the traced function that first asks for it.
        return tensorflow_text.SentencepieceTokenizer(model=pieces)
