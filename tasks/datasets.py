"""Gives seqio a task's records, and tokenises them."""

import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import seqio
import tensorflow as tf

from crossvqa.data.prepared import DataDir
from crossvqa.tasks import records
from crossvqa.tasks.kinds import VOCABULARY, Kind, is_text
from crossvqa.tasks.location import get_current_data

Read = Callable[[DataDir, str], Iterator[records.Record]]

_TOKENIZE_BATCH = 1024


def make_task(name: str, kind: Kind, read: Read, parts: Sequence[str]) -> seqio.Task:
    """Returns a task that tokenises what `read` yields for each of `parts`."""
    return seqio.Task(
        name,
        source=_PreparedDataSource(read, kind, parts),
        preprocessors=[_tokenize],
        output_features=kind.features,
        metric_fns=kind.metric_fns,
        postprocess_fn=kind.postprocess_fn,
    )


class _PreparedDataSource(seqio.DataSource):
    """A source that holds a part in memory, so it shards exactly and shuffles the whole of it."""

    supports_arbitrary_sharding = True

    def __init__(self, read: Read, kind: Kind, parts: Sequence[str]) -> None:
        self._read, self._kind = read, kind
        self._counts: MutableMapping[DataDir, dict[str, int]] = weakref.WeakKeyDictionary()
        # T5X evaluates on "validation" unless told otherwise.
        super().__init__(splits=(*parts, "validation"), caching_permitted=False)

    def num_input_examples(self, split: str) -> int:
        counts = self._counts.get(get_current_data(), {})
        return counts[split] if split in counts else sum(1 for _ in self.read_records(split))

    def read_records(self, split: str) -> Iterator[records.Record]:
        data, count = get_current_data(), 0
        part = "val" if split == "validation" else split
        for record in self._read(data, part):
            count += 1
            yield record
        self._counts.setdefault(data, {})[split] = count

    def list_shards(self, split: str) -> list[str]:
        return [split]

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        **unused: Any,
    ) -> tf.data.Dataset:
        rows = list(self.read_records(split))
        if shard_info:
            rows = rows[shard_info.index :: shard_info.num_shards]
        dataset = tf.data.Dataset.from_tensor_slices(
            {
                name: _to_tensor([row[name] for row in rows], feature)
                for name, feature in self._kind.features.items()
            }
        )
        return dataset.shuffle(len(rows) + 1, seed) if shuffle else dataset


def read_plain_records(task: seqio.Task, split: str) -> Iterator[records.Record] | None:
    """Returns the records of a task that only tokenises them, or None for any other task."""
    if isinstance(task.source, _PreparedDataSource) and list(task.preprocessors) == [_tokenize]:
        return task.source.read_records(split)
    return None


def _to_tensor(values: list[Any], feature: seqio.Feature) -> tf.Tensor | tf.RaggedTensor:
    if is_text(feature):
        return tf.constant(values, tf.string)
    if feature.rank == 0:
        return tf.constant(values, feature.dtype)
    flat = tf.constant(list(itertools.chain.from_iterable(values)), feature.dtype)
    return tf.RaggedTensor.from_row_lengths(flat, tf.constant(list(map(len, values)), tf.int64))


def _tokenize(
    dataset: tf.data.Dataset, output_features: Mapping[str, seqio.Feature]
) -> tf.data.Dataset:
    """Does what `seqio.preprocessors.tokenize_and_append_eos` does, a batch at a time for speed.

    EOS comes before seqio trims, so that a question cut short does not seem to end there.
    """

    def tokenize(batch: dict[str, Any]) -> dict[str, Any]:
        for name, feature in output_features.items():
            if is_text(feature):
                tokens = VOCABULARY.encode_tf(batch[name])
                eos = tf.fill([tokens.nrows(), int(feature.add_eos)], VOCABULARY.eos_id)
                batch = batch | {
                    f"{name}_pretokenized": batch[name],
                    name: tf.concat([tokens, eos], axis=1),
                }
        return batch

    # The last map turns the ragged rows into plain tensors.
    return dataset.ragged_batch(_TOKENIZE_BATCH).map(tokenize).unbatch().map(lambda row: row)
