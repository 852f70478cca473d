"""The data folder's word pieces as a seqio vocabulary that can be named before they exist."""

import functools
from collections.abc import Sequence

import seqio
import tensorflow as tf
import tensorflow_text

from crossvqa.tasks.location import current_data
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


# Finding the data is plain Python, which AutoGraph would try to convert.
@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def _current_tf_tokenizer() -> tensorflow_text.SentencepieceTokenizer:
    return _tf_tokenizer(current_data().vocabulary.pieces)


@functools.cache
def _tf_tokenizer(pieces: bytes) -> tensorflow_text.SentencepieceTokenizer:
    with tf.init_scope():  # It outlives the traced function that first asks for it.
        return tensorflow_text.SentencepieceTokenizer(model=pieces)
