"""Each published architecture with tiny random weights, in a folder that transformers saved."""

import io
import json
import string

import pytest
import sentencepiece

TOWER = dict(hidden_size=16, intermediate_size=32, num_attention_heads=2, num_hidden_layers=2)


def saved(torch, model, folder):
    """Fresh norms and biases are all alike, and would hide a mix-up."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(folder)
    return str(folder)


def write_pieces(folder):
    """A SentencePiece model of single characters, with T5's special ids. Returns its size."""
    model, marks = io.BytesIO(), dict(pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(string.ascii_letters + string.digits + ".,:?")]),
        model_writer=model,
        vocab_size=71,
        hard_vocab_limit=False,
        character_coverage=1.0,
        minloglevel=2,
        **marks,
    )
    (folder / "spiece.model").write_bytes(model.getvalue())
    return len(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()))


@pytest.fixture(scope="session")
def tiny_owlvit(oracle, tmp_path_factory):
    torch, transformers = oracle
    folder = tmp_path_factory.mktemp("owlvit")
    letters = ["!", *string.ascii_lowercase, *string.digits, "'", "-"]
    pieces = [*letters, *(f"{x}</w>" for x in letters), "<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(pieces)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    config = transformers.OwlViTConfig(
        text_config=TOWER | {"vocab_size": len(pieces), "max_position_embeddings": 32},
        vision_config=TOWER | {"image_size": 64, "patch_size": 8},
        projection_dim=16,
    )
    return saved(torch, transformers.OwlViTForObjectDetection(config), folder)


@pytest.fixture(scope="session")
def tiny_siglip(oracle, tmp_path_factory):
    torch, transformers = oracle
    folder = tmp_path_factory.mktemp("siglip")
    config = transformers.SiglipConfig(
        text_config=TOWER | {"vocab_size": write_pieces(folder)},
        vision_config=TOWER | {"image_size": 224, "patch_size": 56},
    )
    return saved(torch, transformers.SiglipModel(config), folder)


@pytest.fixture(scope="session")
def tiny_t5(oracle, tmp_path_factory):
    """By whether it is gated, as Flan-T5 is."""
    torch, transformers = oracle

    def make(gated):
        write_pieces(folder := tmp_path_factory.mktemp("t5"))
        config = transformers.T5Config(
            **dict(d_model=16, d_ff=32, d_kv=4, num_heads=2, num_layers=2),
            vocab_size=256,  # As published, it has room for the sentinels and is rounded up.
            feed_forward_proj="gated-gelu" if gated else "relu",
            tie_word_embeddings=not gated,
            decoder_start_token_id=0,
        )
        model = transformers.T5ForConditionalGeneration(config)
        if gated:
            model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
        return saved(torch, model, folder)

    return {gated: make(gated) for gated in (False, True)}


@pytest.fixture(scope="session")
def tiny_bert(oracle, tmp_path_factory):
    torch, transformers = oracle
    folder = tmp_path_factory.mktemp("bert")
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] what color is the ?".split()
    (folder / "vocab.txt").write_text("\n".join(words))
    config = transformers.BertConfig(**TOWER, vocab_size=len(words))
    return saved(torch, transformers.BertForMaskedLM(config), folder)
