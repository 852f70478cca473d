"""A published SmolVLM's decoder, as the size and the weights of a `Llama`."""

import numpy as np

from crossvqa.models.llama import LlamaSize
from crossvqa.runtime.smolvlm import Files

_KERNELS = {
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "out": "self_attn.o_proj",
    "gate": "mlp.gate_proj",
    "expand": "mlp.up_proj",
    "contract": "mlp.down_proj",
}
_NORMS = {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm"}


def size_of(files: Files) -> LlamaSize:
    text, heads = files.text, files.text["num_attention_heads"]
    return LlamaSize(
        num_pieces=text["vocab_size"],
        width=text["hidden_size"],
        mlp_width=text["intermediate_size"],
        num_heads=heads,
        num_key_heads=text.get("num_key_value_heads") or heads,
        head_width=text.get("head_dim") or text["hidden_size"] // heads,
        num_layers=text["num_hidden_layers"],
        rope_theta=float(text["rope_theta"]),
        norm_epsilon=text["rms_norm_eps"],
    )


def weights_of(files: Files) -> dict[str, np.ndarray]:
    """By their paths in the network, such as `layers/0/query/kernel`."""
    stored = files.weights("text_model", "lm_head")
    table = stored["text_model.embed_tokens.weight"]
    arrays = {
        "ends/table": table,
        "ends/norm/scale": stored["text_model.norm.weight"],
        "ends/kernel": stored.get("lm_head.weight", table).T,  # A tied one is not stored.
    }
    for n in range(files.text["num_hidden_layers"]):
        for kind, names in (("kernel", _KERNELS), ("scale", _NORMS)):
            for ours, theirs in names.items():
                weight = stored[f"text_model.layers.{n}.{theirs}.weight"]
                arrays[f"layers/{n}/{ours}/{kind}"] = weight.T
    return arrays
