"""SentencePiece models: trained on the data's text, or a published T5's."""

import io
from collections import Counter

import sentencepiece

from crossvqa.runtime import hub
from crossvqa.text import questions

PAD_ID, EOS_ID, UNK_ID = 0, 1, 2

# SentencePiece holds its text in memory many times over, and learns little from more.
_MAX_SENTENCES = 2_000_000
_NUM_SENTINELS = 100
WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"
WITHOUT_T5 = (
    "set Preparation.pieces_from and GeneratorConfig.pretrained to a folder with a copy, or both "
    "to None, which trains from scratch"
)


def train_pieces(sentences: Counter[str], size: int) -> bytes:
    """Trains a BPE model of about `size` pieces. The same sentences always give the same one."""
    alphabet = set().union(*sentences)
    model, stride = io.BytesIO(), 1 + sentences.total() // _MAX_SENTENCES
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sorted(sentences.elements())[::stride]),
        model_writer=model,
        model_type="bpe",
        vocab_size=max(size, 2 * len(alphabet) + 16),  # Every character needs a piece.
        hard_vocab_limit=False,
        character_coverage=1.0,
        user_defined_symbols=[questions.SEP, questions.DSEP],
        pad_id=PAD_ID,
        eos_id=EOS_ID,
        unk_id=UNK_ID,
        bos_id=-1,
        minloglevel=2,
    )
    return model.getvalue()


def load_t5_pieces(name: str) -> bytes:
    """Returns T5's pieces and then its sentinels, which count down.

    The first two sentinels are our delimiters.
    """
    from sentencepiece import sentencepiece_model_pb2

    proto = vars(sentencepiece_model_pb2)["ModelProto"]  # It is made as the module loads.
    with hub.open_model(name, "spiece.model", ways_on=WITHOUT_T5) as folder:
        model = proto.FromString((folder / "spiece.model").read_bytes())
    others = (f"<extra_id_{number}>" for number in range(2, _NUM_SENTINELS))
    for piece in reversed([questions.SEP, questions.DSEP, *others]):
        model.pieces.add(piece=piece, score=0, type=proto.SentencePiece.USER_DEFINED)
    return model.SerializeToString(deterministic=True)
