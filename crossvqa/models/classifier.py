"""The bottom-up top-down classifier as Jolly et al. use it: ŷ = f(Φ(x))."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from crossvqa.errors import InputError, blame
from crossvqa.models.layers import Dense, Gru, ImageEmbed, dropout, mask_logits, matmul
from crossvqa.models.model import Batch, DataInfo, Mean
from crossvqa.runtime import paths
from crossvqa.text.pieces import WORD_START
from crossvqa.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class ClassifierConfig:
    """The classifier's sizes and settings. The defaults are the published sizes.

    Attributes:
        joint_width: The width of Φ's output.
        head_width: The width of f's two hidden layers.
        question_only: Makes the model that never sees the image.
        glove: A text file of GloVe vectors, `word_width` wide, to start the words from.
    """

    word_width: int = 300
    question_width: int = 1024
    joint_width: int = 512
    head_width: int = 1024
    num_regions: int = 36
    dropout_rate: float = 0.2
    feature_dropout_rate: float = 0.0
    question_only: bool = False
    glove: str | None = None

    features = ("inputs", "answer_ids", "answer_scores")

    def build(self, data: DataInfo, rngs: nnx.Rngs) -> "Classifier":
        return Classifier(self, data, rngs)

    def read(self, prediction: Mapping[str, np.ndarray], vocabulary: Vocabulary) -> str:
        return vocabulary.answers[int(prediction["answer"])]

    def first_weights(self, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
        if not self.glove:
            return {}
        vectors = _read_glove(self.glove, vocabulary, self.word_width)
        return {"phi/question/words/table": vectors * self.word_width**-0.5}


@dataclasses.dataclass(frozen=True)
class HeadConfig:
    """f alone, for a frozen Φ whose outputs the examples carry as `phi`."""

    joint_width: int
    head_width: int
    dropout_rate: float

    num_regions = 1
    features = ("phi", "answer_ids", "answer_scores")

    def build(self, data: DataInfo, rngs: nnx.Rngs) -> "Classifier":
        return Classifier(self, data, rngs)

    def read(self, prediction: Mapping[str, np.ndarray], vocabulary: Vocabulary) -> str:
        return vocabulary.answers[int(prediction["answer"])]


class TopDownAttention(nnx.Module):
    """Weighs the regions, and the whole image as one more, by their product with the question."""

    def __init__(self, config: ClassifierConfig, data: DataInfo, rngs: nnx.Rngs) -> None:
        width = config.joint_width
        self.dropout_rate = config.dropout_rate
        self.image = ImageEmbed(data, 2 * width, config.feature_dropout_rate, rngs)
        self.query = Dense(config.question_width, width, ("embed", "mlp"), rngs, bias=0.0)
        self.score = Dense(width, 1, ("mlp", None), rngs)

    def __call__(
        self, batch: Batch, question: Float[Array, "B D"], rngs: nnx.Rngs | None
    ) -> Float[Array, "B D"]:
        image, width = self.image, self.score.kernel.shape[0]
        whole, regions, boxes = image.standardize(batch, rngs)
        whole_key, whole_value = jnp.split(image.whole(whole), 2, axis=-1)

        def project(regions: Array, boxes: Array, half: slice) -> Array:
            """The kernels' first half gives keys, and their second values."""
            region, box = image.region.kernel[:, half], image.box.kernel[:, half]
            return matmul(regions, region) + matmul(boxes, box)

        keys = jnp.hstack([whole_key[:, None], project(regions, boxes, slice(width))])
        mask = jnp.pad(batch["region_mask"], [(0, 0), (1, 0)], constant_values=True)
        product = jax.nn.relu(keys) * jax.nn.relu(self.query(question))[:, None]
        logits = self.score(dropout(product, self.dropout_rate, rngs))[..., 0]
        weights = jax.nn.softmax(mask_logits(logits, mask))
        # Projection is linear, so only the regions' weighted sum needs a value.
        regions, boxes = (jnp.einsum("br,brf->bf", weights[:, 1:], x) for x in (regions, boxes))
        return weights[:, :1] * whole_value + project(regions, boxes, slice(width, None))


class JointEmbedding(nnx.Module):
    """Φ: the element-wise product of the projected question and the attended image."""

    def __init__(self, config: ClassifierConfig, data: DataInfo, rngs: nnx.Rngs) -> None:
        self.question = Gru(data.num_pieces, config.word_width, config.question_width, rngs)
        self.project = Dense(
            config.question_width, config.joint_width, ("embed", "mlp"), rngs, bias=0.0
        )
        self.attention = None if config.question_only else TopDownAttention(config, data, rngs)
        # The image's factor starts near 1, so the question is heard from the first step.
        self.image_bias = nnx.Param(jnp.ones(config.joint_width), axes=("mlp",))

    def __call__(self, batch: Batch, rngs: nnx.Rngs | None) -> Float[Array, "B D"]:
        question = self.question(batch["inputs"])
        image = self.image_bias[...]
        if self.attention is not None:
            image += self.attention(batch, question, rngs)
        return jax.nn.relu(self.project(question)) * jax.nn.relu(image)


class AnswerHead(nnx.Module):
    """f: two hidden layers and the output layer."""

    def __init__(
        self, config: ClassifierConfig | HeadConfig, num_answers: int, rngs: nnx.Rngs
    ) -> None:
        width = config.head_width
        self.dropout_rate = config.dropout_rate
        self.first = Dense(config.joint_width, width, ("embed", "mlp"), rngs, bias=0.0)
        self.second = Dense(width, width, ("mlp", "embed"), rngs, bias=0.0)
        self.output = Dense(width, num_answers, ("embed", "vocab"), rngs, bias=0.0)

    def __call__(self, x: Float[Array, "B D"], rngs: nnx.Rngs | None) -> Float[Array, "B A"]:
        for layer in (self.first, self.second):
            x = dropout(jax.nn.relu(layer(x)), self.dropout_rate, rngs)
        return self.output(x)


class StoredEmbedding(nnx.Module):
    def __call__(self, batch: Batch, rngs: nnx.Rngs | None) -> Float[Array, "B D"]:
        return batch["phi"]


class Classifier(nnx.Module):
    def __init__(
        self, config: ClassifierConfig | HeadConfig, data: DataInfo, rngs: nnx.Rngs
    ) -> None:
        self.phi = (
            StoredEmbedding()
            if isinstance(config, HeadConfig)
            else JointEmbedding(config, data, rngs)
        )
        self.f = AnswerHead(config, data.num_answers, rngs)

    def loss(self, batch: Batch, rngs: nnx.Rngs | None) -> dict[str, Mean]:
        """Returns softmax cross-entropy, with each reference answer weighted by its score."""
        logits = self.f(self.phi(batch, rngs), rngs)
        answers, scores = batch["answer_ids"] - 1, batch["answer_scores"]  # Id 0 is padding.
        log_p = jnp.take_along_axis(jax.nn.log_softmax(logits), answers.clip(0), axis=1)
        earned = scores * (answers == logits.argmax(axis=-1)[:, None])
        return {
            "loss": Mean.of(-(scores * log_p).sum(axis=1), batch["weight"]),
            "accuracy": Mean.of(100 * earned.sum(axis=1), batch["weight"]),
        }

    def predict(self, batch: Batch) -> dict[str, Array]:
        """Returns the best `answer`'s place in the vocabulary."""
        return {"answer": self.f(self.phi(batch, None), None).argmax(axis=-1)}


def _read_glove(file: str, vocabulary: Vocabulary, width: int) -> Float[np.ndarray, "V D"]:
    """Reads a vector for each piece that starts a word. The others get random ones as long."""
    pieces = vocabulary.tokenizer.id_to_piece(list(range(vocabulary.num_pieces)))
    wanted = {p[1:]: n for n, p in enumerate(pieces) if p.startswith(WORD_START)}
    found, number = {}, 0
    with blame(file), paths.open_text(paths.as_path(file)) as lines:
        for number, line in enumerate(lines, 1):
            word, _, numbers = line.partition(" ")
            # Some published files have "words" with spaces in them, such as ". . .".
            if word in wanted and len(numbers.split()) == width:
                with blame(f"line {number}"):
                    found[wanted.pop(word)] = np.array(numbers.split(), np.float32)
    if not found:
        raise InputError(
            f"{file}: none of its {number:,} lines is a known word and {width} numbers"
        )
    known = np.array(list(found.values()))
    table = np.random.default_rng(0).normal(0, known.std(), (len(pieces), width))
    table[list(found)] = known
    return table.astype(np.float32)
