"""The generator and the classifier in torch, on crossvqa's weights, for `train.py` to race.

They use torch's fused attention, norm, GRU and optimisers, and no `torch.compile`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crossvqa.models.t5 import POSITION_GAIN, bucket_positions
from crossvqa.text.pieces import EOS_ID, PAD_ID
from crossvqa.text.questions import CONTROLS

Batch = Mapping[str, Tensor]


class Network(torch.nn.Module):
    """Holds weights under crossvqa's paths. The features are taken to be standardised."""

    def __init__(self, config: Any, weights: Mapping[str, np.ndarray], sep_id: int) -> None:
        super().__init__()
        self.config, self.sep_id = config, sep_id
        self.weights = torch.nn.ParameterDict({n: torch.tensor(x) for n, x in weights.items()})

    def dense(self, name: str, x: Tensor) -> Tensor:
        kernel, bias = self.weights[f"{name}/kernel"], self.weights.get(f"{name}/bias")
        return functional.linear(x, kernel.T, bias)

    def embed(self, name: str, ids: Tensor) -> Tensor:
        table = self.weights[f"{name}/table"]
        return functional.embedding(ids, table) * table.shape[1] ** 0.5

    def drop(self, x: Tensor, rate: float | None = None) -> Tensor:
        rate = self.config.dropout_rate if rate is None else rate
        if not (rate and self.training):
            return x
        return x * functional.dropout(x.new_ones(len(x), *[1] * (x.ndim - 2), x.shape[-1]), rate)

    def image(self, name: str, batch: Batch) -> Tensor:
        """The whole image, then its regions."""
        rate = self.config.feature_dropout_rate
        whole = self.dense(f"{name}/whole", self.drop(batch["global_vector"].float(), rate))
        regions = self.dense(f"{name}/region", self.drop(batch["regions"].float(), rate))
        boxes = self.dense(f"{name}/box", 4 * batch["boxes"].float() - 2)
        return torch.cat([whole[:, None], regions + boxes], 1)


class Generator(Network):
    def forward(self, batch: Batch) -> Tensor:
        memory, padding = self._encode(batch)
        targets = batch["targets"].long()
        previous = functional.pad(targets[:, :-1], (1, 0), value=PAD_ID)
        x = self.drop(self.embed("tokens", previous))
        bias = self._positions("decoder", x.shape[1])
        bias = bias + torch.full_like(bias, -1e9).triu(1)
        for index in range(self.config.num_layers):
            layer = f"decoder/layers/{index}"
            x = self._attend(f"{layer}/attention", x, None, bias)
            x = self._feed_forward(layer, self._attend(f"{layer}/cross", x, memory, padding))
        logits = functional.linear(self._norm("decoder/norm", x), self.weights["tokens/table"])
        taught = targets.masked_fill((previous == self.sep_id) & (targets == EOS_ID), PAD_ID)
        return functional.cross_entropy(logits.flatten(0, 1), taught.flatten(), ignore_index=PAD_ID)

    def _encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        inputs, labels, seen = batch["inputs"], batch["labels"], batch["has_image"][:, None]
        if self.training:
            seen = seen & (torch.rand_like(seen.float()) >= self.config.image_mask_rate)
        is_sep = (inputs == self.sep_id).int()
        kinds = (is_sep.cumsum(1) - is_sep).clamp(max=len(CONTROLS) - 1)
        keep = seen.new_tensor([name in self.config.controls for name in CONTROLS])[kinds]
        order = (~keep | (inputs == PAD_ID)).int().argsort(dim=1, stable=True)
        controls, kinds = (inputs * keep).gather(1, order), kinds.gather(1, order)
        image = self.image("image", batch)
        in_image = kinds.new_tensor([0] + [1] * (image.shape[1] - 1))
        parts = (
            self.embed("styles", batch["style"][:, None]),
            image + self.embed("segments", in_image),
            self.embed("tokens", labels) + self.embed("segments", kinds.new_tensor(2)),
            self.embed("tokens", controls) + self.embed("segments", 3 + kinds),
        )
        masks = (seen | True, seen, seen & batch["region_mask"], seen & (labels != PAD_ID))
        padding = -1e9 * ~torch.cat([*masks, controls != PAD_ID], 1)[:, None, None]
        x, unordered = self.drop(torch.cat(parts, 1)), 1 + image.shape[1]
        positions = self._positions("encoder", x.shape[1] - unordered)
        bias = functional.pad(positions, (unordered, 0, unordered, 0)) + padding
        for index in range(self.config.num_layers):
            layer = f"encoder/layers/{index}"
            x = self._feed_forward(layer, self._attend(f"{layer}/attention", x, None, bias))
        return self._norm("encoder/norm", x), padding

    def _positions(self, stack: str, length: int) -> Tensor:
        table = self.weights[f"{stack}/positions/table"]
        buckets = torch.from_numpy(bucket_positions(length, causal=stack == "decoder"))
        return POSITION_GAIN * table[buckets.to(table.device)].permute(2, 0, 1)

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], self.weights[f"{name}/scale"], 1e-6)

    def _attend(self, name: str, x: Tensor, memory: Tensor | None, bias: Tensor) -> Tensor:
        y = self._norm(f"{name}/norm", x)
        memory = y if memory is None else memory
        query, key, value = (
            self.dense(f"{name}/{role}", z)
            .unflatten(-1, (self.config.num_heads, -1))
            .swapaxes(1, 2)
            for role, z in (("query", y), ("key", memory), ("value", memory))
        )
        y = functional.scaled_dot_product_attention(query, key, value, bias)
        return x + self.drop(self.dense(f"{name}/out", y.swapaxes(1, 2).flatten(2)))

    def _feed_forward(self, name: str, x: Tensor) -> Tensor:
        y = self.dense(f"{name}/expand", self._norm(f"{name}/mlp_norm", x)).relu()
        return x + self.drop(self.dense(f"{name}/contract", y))


class Classifier(Network):
    def __init__(self, config: Any, weights: Mapping[str, np.ndarray], sep_id: int) -> None:
        super().__init__(config, weights, sep_id)
        self.gru = torch.nn.GRU(config.word_width, config.question_width, batch_first=True)
        self.gru.load_state_dict(
            {
                f"{kind}_{side}_l0": self.weights.pop(f"phi/question/from_{source}/{part}").t()
                for kind, part in (("weight", "kernel"), ("bias", "bias"))
                for side, source in (("ih", "word"), ("hh", "state"))
            }
        )

    def forward(self, batch: Batch) -> Tensor:
        states, _ = self.gru(self.embed("phi/question/words", batch["inputs"]))
        last = (batch["inputs"] != PAD_ID).sum(1) - 1
        question = states[torch.arange(len(states)), last]
        image = (self.weights["phi/image_bias"] + self._attend(batch, question)).relu()
        x = self.dense("phi/project", question).relu() * image
        for name in ("f/first", "f/second"):
            x = self.drop(self.dense(name, x).relu())
        answers = (batch["answer_ids"].long() - 1).clamp(min=0)
        log_p = self.dense("f/output", x).log_softmax(-1).gather(1, answers)
        return -(batch["answer_scores"] * log_p).sum(1).mean()

    def _attend(self, batch: Batch, question: Tensor) -> Tensor:
        """As in crossvqa, only the regions' weighted sum is projected to a value."""
        name, rate = "phi/attention/image", self.config.feature_dropout_rate
        whole = self.dense(f"{name}/whole", self.drop(batch["global_vector"].float(), rate))
        regions, boxes = self.drop(batch["regions"].float(), rate), 4 * batch["boxes"].float() - 2
        whole_key, whole_value = whole.chunk(2, -1)
        region_key, region_value = self.weights[f"{name}/region/kernel"].chunk(2, -1)
        box_key, box_value = self.weights[f"{name}/box/kernel"].chunk(2, -1)
        keys = torch.cat([whole_key[:, None], regions @ region_key + boxes @ box_key], 1)
        product = keys.relu() * self.dense("phi/attention/query", question).relu()[:, None]
        logits = self.dense("phi/attention/score", self.drop(product))[..., 0]
        is_absent = ~functional.pad(batch["region_mask"], (1, 0), value=True)
        weights = logits.masked_fill(is_absent, -1e4).softmax(-1)
        regions, boxes = ((weights[:, None, 1:] @ x)[:, 0] for x in (regions, boxes))
        return weights[:, :1] * whole_value + regions @ region_value + boxes @ box_value
