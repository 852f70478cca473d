"""A checkpoint as the function that `seqio.Evaluator` asks."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from crossvqa.data.feature_bank import FeatureBank
from crossvqa.errors import InputError
from crossvqa.runtime import paths
from crossvqa.runtime.paths import PathLike
from crossvqa.tasks.kinds import LIST_LENGTH
from crossvqa.tasks.location import current_data
from crossvqa.training.mesh import Partitioning
from crossvqa.training.saved_model import SavedModel
from crossvqa.training.task_data import trained_lengths

_TASKS_NAMES = {"encoder_input_tokens": "inputs", "decoder_target_tokens": "targets"}


def load_predict_fn(
    checkpoint: PathLike, batch_size: int = 64
) -> Callable[..., list[tuple[int, np.ndarray]]]:
    """Returns the `predict_fn` for a `seqio.Evaluator` that has an `ImageFeatureConverter`.

    Args:
        checkpoint: A `MODEL_DIR`, or a checkpoint in one, whose model writes text. It must have
            been trained with the vocabulary and the features of `CROSSVQA_DATA_DIR`.
        batch_size: A multiple of the number of devices.
    """
    saved, data = SavedModel(paths.as_path(checkpoint)), current_data()
    saved.check_vocabulary(data.vocabulary)
    bank = FeatureBank.of(list(data.sources.values()))
    runner = saved.runner(bank, Partitioning().mesh(), batch_size)

    def texts(examples: Mapping[str, np.ndarray]) -> Iterator[str]:
        for output in runner.predict(_columns(examples, saved)):
            if not isinstance(text := saved.config.read(output, saved.vocabulary), str):
                raise InputError(f"{saved.folder}: its model writes no text")
            yield text

    def predict_fn(dataset: Any, model_feature_shapes: Any = None) -> list[tuple[int, np.ndarray]]:
        written: dict[int, str] = {}
        for indices, examples in dataset.batch(batch_size).as_numpy_iterator():
            written.update(zip(indices.tolist(), texts(examples), strict=True))
        longest = max(
            map(len, saved.vocabulary.tokenizer.encode(list(written.values()))), default=0
        )
        return list(
            zip(written, saved.vocabulary.encode(written.values(), longest + 1), strict=True)
        )

    return predict_fn


def _columns(examples: Mapping[str, np.ndarray], saved: SavedModel) -> dict[str, np.ndarray]:
    """Under the task's own names, and at the lengths that the model was trained with."""
    wanted, lengths = saved.config.num_regions, trained_lengths(saved.manifest)
    if "regions" not in examples or examples["regions"].shape[1] != wanted:
        raise InputError(f"{saved.folder}: needs ImageFeatureConverter(num_regions={wanted})")
    columns = {_TASKS_NAMES.get(name, name): column for name, column in examples.items()}
    for name in {"inputs", *saved.config.features} & columns.keys():
        if (column := columns[name]).ndim == 2:
            length = lengths.get(name, LIST_LENGTH)
            columns[name] = np.pad(column, [(0, 0), (0, length)])[:, :length]
    return columns
