"""Each published architecture with tiny random weights, in a folder that transformers saved."""

import functools
import io
import json
import re
import string

import pytest
import sentencepiece
import tokenizers

import crossvqa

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


TURNS = (
    "<|im_start|>{% for turn in messages %}{{ turn.role }}:{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}<end_of_utterance>\n"
    "{% endfor %}{{ 'reply:' if add_generation_prompt }}"
)
VLM_SIZES = dict(width=32, mlp_width=32, num_heads=4, num_key_heads=2, head_width=8, num_layers=2)
VLM_SIZES |= dict(num_pieces=512, num_regions=4, rope_theta=100.0, norm_epsilon=1e-5)


GEMMA_TURNS = (
    "{{ bos_token }}{% for turn in messages %}<start_of_turn>{{ turn.role + '\n' }}"
    "{% for part in turn.content %}"
    "{{ part.text | trim if part.type == 'text' else '<start_of_image>' }}{% endfor %}"
    "{{ '<end_of_turn>\n' }}{% endfor %}{{ '<start_of_turn>model\n' if add_generation_prompt }}"
)
# The window is shorter than any prompt, and the heads are not as wide as their scale says.
GEMMA_SIZES = VLM_SIZES | dict(num_layers=3, norm_epsilon=1e-6, rope_theta=1e6, query_width=12)
GEMMA_SIZES |= dict(window=6, global_period=2, local_rope_theta=1e4, rope_scaling=(8.0,))
GEMMA_SIZES |= dict(architecture="gemma3")
# Of a head's four frequencies, one is kept, one is blended and two are slowed.
LLAMA_3_ROPE = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
LLAMA_3_ROPE |= dict(original_max_position_embeddings=48)


def list_texts(scenes):
    asked = [record for path in scenes.values() for record in crossvqa.records(path)]
    return [f" {text.lower()}" for r in asked for text in (r["question"], *r["answers"])]


def save_idefics3(folder, texts, side=32, patch=8, factor=2, rope=None):
    """By default a tile has 32 pixels a side and gives 4 vectors. Tokens are bytes and words."""
    import torch
    import transformers

    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts, vocab_size=460, show_progress=False)
    places = [f"<row_{r}_col_{c}>" for r in range(1, 7) for c in range(1, 7)]
    marks = ["<pad>", "<|im_start|>", "<end_of_utterance>", "<image>", "<global-img>"]
    bpe.add_special_tokens([*marks, "<fake_token_around_image>", *places])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(bpe.to_str()),
        pad_token="<pad>",
        eos_token="<end_of_utterance>",
    )
    images = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 3 * side},
        max_image_size={"longest_edge": side},
        image_mean=[0.4, 0.5, 0.6],
    )
    tile_length = (side // patch // factor) ** 2
    transformers.Idefics3Processor(images, tokenizer, tile_length, TURNS).save_pretrained(folder)
    text = TOWER | dict(model_type="llama", num_attention_heads=4, num_key_value_heads=2)
    text |= dict(vocab_size=512, hidden_size=32, head_dim=8, rms_norm_eps=1e-5)
    text |= dict(rope_parameters={"rope_type": "default", "rope_theta": 100.0} | (rope or {}))
    ids = dict(pad_token_id=tokenizer.pad_token_id, eos_token_id=tokenizer.eos_token_id)
    config = transformers.Idefics3Config(
        text_config=text | ids,
        vision_config=TOWER | {"image_size": side, "patch_size": patch},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=factor,
    )
    model = transformers.Idefics3ForConditionalGeneration(config)
    saved(torch, model, folder)
    for name, parameter in model.named_parameters():
        if "norm.weight" in name:  # Or the next token would hardly depend on the input.
            parameter.data += 1
    model.save_pretrained(folder)


def save_gemma3(folder, texts):
    """It is laid out as the published ones: their weights' names, and a config.json as sparse."""
    import safetensors.torch
    import torch
    import transformers
    from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

    bpe = tokenizers.Tokenizer(models.BPE(unk_token="<unk>"))
    bpe.normalizer, bpe.decoder = normalizers.Replace(" ", "▁"), decoders.Replace("▁", " ")
    bpe.pre_tokenizer = pre_tokenizers.Split("▁", "merged_with_next")
    marks = ["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"]
    options = dict(special_tokens=marks, initial_alphabet=[*string.printable[:94], "é"])
    bpe.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=460, show_progress=False, **options)
    )
    bpe.add_tokens(["\n", "\n\n", "\n\n\n", "\t"])
    of_images = dict(
        boi_token="<start_of_image>", eoi_token="<end_of_image>", image_token="<image_soft_token>"
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe,
        extra_special_tokens=of_images,
        **{f"{name}_token": f"<{name}>" for name in ("pad", "eos", "bos", "unk")},
    )
    images = transformers.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    transformers.Gemma3Processor(images, tokenizer, GEMMA_TURNS, 4).save_pretrained(folder)
    text = dict(model_type="gemma3_text", vocab_size=512, hidden_size=32, intermediate_size=32)
    text |= dict(num_hidden_layers=3, num_attention_heads=4, num_key_value_heads=2, head_dim=8)
    text |= dict(query_pre_attn_scalar=12, sliding_window=6, sliding_window_pattern=2)
    text |= dict(rope_scaling={"factor": 8.0, "rope_type": "linear"})
    vision = dict(model_type="siglip_vision_model", image_size=32, patch_size=8)
    config = {f"{k}_index": tokenizer.convert_tokens_to_ids(v) for k, v in of_images.items()}
    config |= dict(model_type="gemma3", mm_tokens_per_image=4, eos_token_id=[1, 5])
    config |= dict(text_config=text, vision_config=TOWER | vision | {"vision_use_head": False})
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, 5]}))
    model = transformers.Gemma3ForConditionalGeneration(
        transformers.AutoConfig.from_pretrained(folder)
    )
    torch.manual_seed(0)
    weights = {}
    for name, parameter in model.model.named_parameters():
        name = name.replace("language_model.", "language_model.model.")
        name = re.sub(r"^vision_tower\.(vision_model\.)?", "vision_tower.vision_model.", name)
        # With a table as large as the rest, a tied output layer would repeat the last token.
        scale = 0.1 if "embed_tokens" in name else 0.3
        weights[name] = (scale * torch.randn_like(parameter)).bfloat16()
        if re.search(r"^vision_tower.*norm\d?\.weight", name):
            weights[name] += 1
    safetensors.torch.save_file(weights, folder / "model-00001-of-00001.safetensors")
    index = {
        "metadata": {},
        "weight_map": dict.fromkeys(weights, "model-00001-of-00001.safetensors"),
    }
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


@pytest.fixture(scope="session")
def tiny_smolvlm(oracle, made_once, scenes):
    return str(made_once("smolvlm", lambda folder: save_idefics3(folder, list_texts(scenes))))


@pytest.fixture(scope="session")
def tiny_large_smolvlm(oracle, made_once, scenes):
    """It has the 2B models' tiles and patches, and Idefics3-8B's kind of scaled positions."""

    def fill(folder):
        save_idefics3(folder, list_texts(scenes), side=384, patch=14, factor=3, rope=LLAMA_3_ROPE)

    return str(made_once("large_smolvlm", fill))


@pytest.fixture(scope="session")
def tiny_gemma3(oracle, made_once, scenes):
    return str(made_once("gemma3", lambda folder: save_gemma3(folder, list_texts(scenes))))


def list_gin_flags(folder, sizes, tower, kind="VlmGeneratorConfig"):
    """Flags that put a tiny model in the place of a published one, for one kind of network."""
    bindings = {f"{kind}.{name}": value for name, value in sizes.items()}
    bindings |= {"BACKBONE": folder, f"{tower}.image_size": 32, f"{tower}.num_regions": 4}
    return [f"--gin.{name}={value!r}" for name, value in bindings.items()]


@pytest.fixture(scope="session")
def tiny_smolvlm_gin(tiny_smolvlm):
    return functools.partial(list_gin_flags, tiny_smolvlm, VLM_SIZES, "SmolVlm")


@pytest.fixture(scope="session")
def tiny_gemma3_gin(tiny_gemma3):
    return functools.partial(list_gin_flags, tiny_gemma3, GEMMA_SIZES, "VlmTower")
