"""Registers a source's tasks, and mixtures of sources."""

import collections
import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import seqio
import tensorflow as tf

from crossvqa.data.example import CHOICE_FEATURES, PARTS
from crossvqa.data.prepared import DataDir, PreparedSource
from crossvqa.data.sources import check_name
from crossvqa.runtime import paths
from crossvqa.runtime.paths import PathLike
from crossvqa.tasks import metrics, records
from crossvqa.tasks.location import current_data
from crossvqa.tasks.vocabulary import DataDirVocabulary
from crossvqa.text.vocabulary import Vocabulary

DEFAULT_LENGTHS = {"inputs": 24, "labels": 16, "targets": 32}
LIST_LENGTH = 32

_Read = Callable[[DataDir, str], Iterator[records.Record]]

_TOKENIZE_BATCH = 1024
_VOCABULARY = DataDirVocabulary()
_RAW = seqio.PassThroughVocabulary(size=0)
_TEXT = seqio.Feature(_VOCABULARY)
_NAME = seqio.Feature(_RAW, add_eos=False, dtype=tf.string, rank=0)
_NUMBER = seqio.Feature(_RAW, add_eos=False, rank=0)
_IDS = seqio.Feature(_RAW, add_eos=False)
_FLOATS = seqio.Feature(_RAW, add_eos=False, dtype=tf.float32)
_ANSWERS = seqio.Feature(_RAW, add_eos=False, dtype=tf.string)
_IDENTITY = {"id": _NAME, "image_id": _NAME, "image_source": _NAME, "row": _NUMBER}


@dataclasses.dataclass(frozen=True, eq=False)
class _Kind:
    records: Callable[[PreparedSource, str, Vocabulary], Iterator[records.Record]]
    features: Mapping[str, seqio.Feature]
    metric_fns: tuple[Callable[..., Mapping[str, float]], ...] = ()
    postprocess_fn: Callable[..., Any] | None = None


_GENERATOR_FEATURES = {
    **_IDENTITY,
    "style": _NUMBER,
    "inputs": _TEXT,
    "labels": seqio.Feature(_VOCABULARY, add_eos=False),
    "targets": _TEXT,
}
_KINDS = {
    "vqag": _Kind(
        records.generator_records,
        _GENERATOR_FEATURES,
        (metrics.well_formed, metrics.text_metrics),
        metrics.with_image,
    ),
    "caption": _Kind(
        records.caption_records, _GENERATOR_FEATURES, (metrics.text_metrics,), metrics.with_image
    ),
    "tagger": _Kind(
        records.tagger_records,
        {
            **_IDENTITY,
            "style": _NUMBER,
            "prefix_ids": _IDS,
            "category_ids": _IDS,
            "answer_ids": _IDS,
        },
    ),
    "vqa": _Kind(
        records.vqa_records,
        {
            **_IDENTITY,
            "inputs": _TEXT,
            "targets": _TEXT,
            "answers": _ANSWERS,
            "answer_ids": _IDS,
            "answer_scores": _FLOATS,
        },
        (metrics.accuracy,),
        metrics.references,
    ),
    "exact": _Kind(
        records.exact_records,
        {**_IDENTITY, "inputs": _TEXT, "targets": _TEXT, "answers": _ANSWERS, "answer_id": _NUMBER},
        (metrics.accuracy,),
        metrics.references,
    ),
    "referring": _Kind(records.referring_records, {**_IDENTITY, "inputs": _TEXT, "box": _FLOATS}),
    "choice": _Kind(
        records.choice_records,
        {
            **_IDENTITY,
            **dict.fromkeys(("inputs", *CHOICE_FEATURES), _TEXT),
            "right_choice": _NUMBER,
        },
    ),
}
_KINDS |= {
    name: dataclasses.replace(
        _KINDS["vqa"], records=functools.partial(records.polarity_records, is_polar=is_polar)
    )
    for name, is_polar in (("polar", True), ("nonpolar", False))
}


def task_name(kind: str, name: str) -> str:
    return f"crossvqa_{kind}_{name}".rstrip("_")


def register_source(name: str) -> None:
    """Registers `crossvqa_KIND_NAME` for each kind of task that docs/tasks.md lists.

    It reads nothing, and calling it again changes nothing.

    Args:
        name: The source's name, as given to `crossvqa prepare`.
    """
    check_name(name)
    for kind_name, kind in _KINDS.items():
        if task_name(kind_name, name) not in seqio.TaskRegistry.names():
            _add(task_name(kind_name, name), kind, functools.partial(_of_source, name, kind))


def register_export(name: str, folder: PathLike) -> None:
    """Registers `crossvqa_vqa_NAME` on the pairs that `crossvqa export --format train` wrote.

    Their images' features are those of the data folder, which must have the run's sources.

    Args:
        name: Replaces any such task of this name.
        folder: The one that holds `train.jsonl`.
    """
    check_name(name)
    seqio.TaskRegistry.remove(task_name("vqa", name))
    read = functools.partial(records.exported_records, paths.as_path(folder))
    _add(task_name("vqa", name), _KINDS["vqa"], read)


def _add(name: str, kind: _Kind, read: _Read) -> None:
    seqio.TaskRegistry.add(
        name,
        source=_PreparedDataSource(read, kind),
        preprocessors=[_tokenize],
        output_features=kind.features,
        metric_fns=kind.metric_fns,
        postprocess_fn=kind.postprocess_fn,
    )


def _of_source(name: str, kind: _Kind, data: DataDir, part: str) -> Iterator[records.Record]:
    return kind.records(data.source(name), part, data.vocabulary)


def register_mixture(name: str, sources: Sequence[str]) -> None:
    """Registers the sources, and mixtures of them named as a source's tasks would be.

    A task's rate is the square root of its training examples, so a small style is still heard.

    Args:
        name: Replaces any mixture of this name.
        sources: The sources' names.
    """
    for source in sources:
        register_source(source)
    for kind in _KINDS:
        seqio.MixtureRegistry.remove(task_name(kind, name))
        tasks = [task_name(kind, source) for source in sources]
        seqio.MixtureRegistry.add(task_name(kind, name), tasks, default_rate=_rate)


def _rate(task: seqio.Task) -> float:
    return float(task.num_input_examples("train") ** 0.5)


class _PreparedDataSource(seqio.DataSource):
    """Holds a part in memory, so it shards exactly and shuffles the whole of it."""

    supports_arbitrary_sharding = True

    def __init__(self, read: _Read, kind: _Kind) -> None:
        self._read, self._kind = read, kind
        self._counts: MutableMapping[DataDir, dict[str, int]] = weakref.WeakKeyDictionary()
        # T5X evaluates on "validation" unless told otherwise.
        super().__init__(splits=(*PARTS, "validation"), caching_permitted=False)

    def num_input_examples(self, split: str) -> int:
        if split not in self._counts.get(data := current_data(), {}):
            collections.deque(self.records(split), maxlen=0)
        return self._counts[data][split]

    def records(self, split: str) -> Iterator[records.Record]:
        data, count = current_data(), 0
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
        rows = list(self.records(split))
        if shard_info:
            rows = rows[shard_info.index :: shard_info.num_shards]
        dataset = tf.data.Dataset.from_tensor_slices(
            {
                name: _tensor([row[name] for row in rows], feature)
                for name, feature in self._kind.features.items()
            }
        )
        return dataset.shuffle(len(rows) + 1, seed) if shuffle else dataset


def plain_records(task: seqio.Task, split: str) -> Iterator[records.Record] | None:
    """The records of a task that only tokenises them, or None for any other task."""
    if isinstance(task.source, _PreparedDataSource) and list(task.preprocessors) == [_tokenize]:
        return task.source.records(split)
    return None


def is_text(feature: seqio.Feature) -> bool:
    return feature.vocabulary is _VOCABULARY


def features_for(names: Sequence[str], task: str = "") -> Mapping[str, seqio.Feature] | None:
    """The features of a registered task or mixture; else of a kind that has all of `names`."""
    if task in (*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()):
        features = [seqio.get_mixture_or_task(task).output_features]
    else:
        features = [kind.features for kind in _KINDS.values()]
    return next((found for found in features if set(names) <= found.keys()), None)


def _tensor(values: list[Any], feature: seqio.Feature) -> tf.Tensor | tf.RaggedTensor:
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
                tokens = _VOCABULARY.encode_tf(batch[name])
                eos = tf.fill([tokens.nrows(), int(feature.add_eos)], _VOCABULARY.eos_id)
                batch = batch | {
                    f"{name}_pretokenized": batch[name],
                    name: tf.concat([tokens, eos], axis=1),
                }
        return batch

    # The last map turns the ragged rows into plain tensors.
    return dataset.ragged_batch(_TOKENIZE_BATCH).map(tokenize).unbatch().map(lambda row: row)
