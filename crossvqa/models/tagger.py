"""The tagger: which prefixes, categories and answers suit an image in a style (section 3.3.2)."""

import dataclasses
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

from crossvqa.models.layers import Dense, Embed, ImageEmbed, dropout
from crossvqa.models.model import Batch, DataInfo, Mean
from crossvqa.text.vocabulary import Vocabulary

# Each output, named as the vocabulary's list, with the task feature that holds its targets.
TAGS = {"prefixes": "prefix_ids", "categories": "category_ids", "answers": "answer_ids"}


@dataclasses.dataclass(frozen=True)
class TaggerConfig:
    width: int = 1024
    num_regions: int = 16
    dropout_rate: float = 0.2
    feature_dropout_rate: float = 0.1

    features = ("style", *TAGS.values())

    def build(self, data: DataInfo, rngs: nnx.Rngs) -> "Tagger":
        return Tagger(self, data, rngs)

    def read(
        self, prediction: Mapping[str, np.ndarray], vocabulary: Vocabulary
    ) -> dict[str, list[str]]:
        """Returns the five most likely tags of each kind."""
        return {
            tag: [getattr(vocabulary, tag)[index] for index in np.argsort(-prediction[tag])[:5]]
            for tag in TAGS
        }


class Tagger(nnx.Module):
    """Pools regions by maximum, for what is there, and by sum, for how much."""

    def __init__(self, config: TaggerConfig, data: DataInfo, rngs: nnx.Rngs) -> None:
        self.config = config
        width = config.width
        self.image = ImageEmbed(data, width, config.feature_dropout_rate, rngs)
        self.styles = Embed(data.num_styles, width, rngs)
        self.hidden = Dense(4 * width, width, ("embed", "mlp"), rngs, bias=0.0)
        counts = (data.num_prefixes, data.num_categories, data.num_answers)
        # Starting near the base rate spares the first steps from learning that tags are rare.
        self.heads = nnx.Dict(
            {
                tag: Dense(width, count, ("mlp", None), rngs, bias=-math.log(count or 1))
                for tag, count in zip(TAGS, counts, strict=True)
            }
        )

    def logits(self, batch: Batch, rngs: nnx.Rngs | None) -> dict[str, Float[Array, "B N"]]:
        whole, regions = self.image(batch, rngs)
        regions = jax.nn.relu(regions) * batch["region_mask"][..., None]
        pooled = [whole, regions.max(axis=1), regions.mean(axis=1), self.styles(batch["style"])]
        x = dropout(jnp.concatenate(pooled, axis=-1), self.config.dropout_rate, rngs)
        x = dropout(jax.nn.relu(self.hidden(x)), self.config.dropout_rate, rngs)
        return {tag: self.heads[tag](x) for tag in TAGS}

    def loss(self, batch: Batch, rngs: nnx.Rngs | None) -> dict[str, Mean]:
        losses, hits = [], []
        for tag, logits in self.logits(batch, rngs).items():
            truth = _multi_hot(batch[TAGS[tag]], logits.shape[-1])
            losses.append(optax.sigmoid_binary_cross_entropy(logits, truth).sum(axis=-1))
            hits.append(jnp.take_along_axis(truth, logits.argmax(axis=-1)[:, None], axis=1)[:, 0])
        return {
            "loss": Mean.of(jnp.stack(losses).sum(axis=0), batch["weight"]),
            "accuracy": Mean.of(100 * jnp.stack(hits).mean(axis=0), batch["weight"]),
        }

    def predict(self, batch: Batch) -> dict[str, Array]:
        """Returns the probability of every prefix, category and answer."""
        return {tag: jax.nn.sigmoid(logits) for tag, logits in self.logits(batch, None).items()}


def _multi_hot(ids: Int[Array, "B T"], count: int) -> Float[Array, "B N"]:
    """Ids count from 1, since 0 is padding."""
    return jax.vmap(lambda row: jnp.zeros(count + 1).at[row].set(1))(ids)[:, 1:]
