"""Registers the tasks of sources, of exported pairs and of a grid, and mixtures of them."""

import functools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import seqio

from crossvqa.data.example import PARTS
from crossvqa.data.prepared import DataDir
from crossvqa.data.sources import check_name
from crossvqa.data.splits import find_splits
from crossvqa.errors import InputError, list_some
from crossvqa.runtime import paths
from crossvqa.runtime.paths import PathLike
from crossvqa.tasks import listing, records
from crossvqa.tasks.datasets import make_task
from crossvqa.tasks.kinds import KINDS, KINDS_FOR, Kind

PAPERS_SOURCES = dict.fromkeys(("vqa2", "vizwiz", "gqa"), "questions")
PAPERS_SOURCES |= {"coco": "captions", "cc12m": "captions"}
PAPERS_SOURCES |= {"refcocog": "expressions", "vcr": "choices"}


def task_name(kind: str, name: str) -> str:
    return f"crossvqa_{kind}_{name}".rstrip("_")


def register_source(name: str, holds: str | None = None) -> None:
    """Registers `crossvqa_KIND_NAME` for each kind of task that docs/tasks.md lists.

    It reads nothing, and calling it again replaces nothing.

    Args:
        name: The source's name, as given to `crossvqa prepare`.
        holds: `questions`, `captions`, `expressions` or `choices`. seqio lists only the tasks that
            suit it. By default it is what the papers' source of this name holds, or `questions`.
    """
    check_name(name)
    if not (suited := KINDS_FOR.get(holds or PAPERS_SOURCES.get(name, "questions"))):
        raise InputError(f"a source holds one of {list_some(KINDS_FOR)}, not {holds!r}")
    for kind_name, kind in KINDS.items():
        if (full_name := task_name(kind_name, name)) not in seqio.TaskRegistry.names():
            task = make_task(full_name, kind, functools.partial(_of_source, name, kind), PARTS)
            listing.put(task, is_listed=kind_name in suited)
        elif holds and kind_name in suited:
            listing.put(seqio.TaskRegistry.get(full_name))


def register_mixture(
    name: str, sources: Sequence[str] | Mapping[str, float] | Sequence[tuple[str, float]]
) -> None:
    """Registers the sources, and mixtures of them named as a source's tasks would be.

    Args:
        name: Replaces any mixture of this name.
        sources: The sources' names, with or without their rates. Without, a task's rate is the
            square root of its training examples, so that a small style is still heard.
    """
    rates = _rates(name, sources)
    for source in rates:
        register_source(source)
    listed = set(seqio.TaskRegistry.names())
    for kind in KINDS:
        tasks = {task_name(kind, source): rate for source, rate in rates.items()}
        mixture = seqio.Mixture(task_name(kind, name), list(tasks.items()))
        listing.put(mixture, is_listed=tasks.keys() <= listed)


def register_export(name: str, folder: PathLike) -> None:
    """Registers `crossvqa_vqa_NAME` on the pairs that `crossvqa export --format train` wrote.

    Their images' features are those of the data folder, which must have the run's sources.

    Args:
        name: Replaces any such task of this name.
        folder: The one that holds `train.jsonl`.
    """
    check_name(name)
    read = functools.partial(records.exported_records, paths.as_path(folder))
    listing.put(make_task(task_name("vqa", name), KINDS["vqa"], read, PARTS))


def register_grid(name: str, folder: PathLike) -> None:
    """Registers `crossvqa_vqa_NAME_SPLIT` for each generated split, and all as `crossvqa_vqa_NAME`.

    Their images' features are those of the data folder, which must have the image sources. The
    whole of a split is its `test` part, and `validation` is another name for that.

    Args:
        name: Replaces any such tasks and mixture of this name.
        folder: A run, a folder that `generate` wrote, or one split.
    """
    check_name(name)
    if not (splits := find_splits(paths.as_path(folder))):
        raise InputError(f"{folder}: holds no generated splits")
    tasks = []
    for split in splits:
        read = functools.partial(records.generated_records, split)
        tasks.append(
            make_task(task_name("vqa", f"{name}_{split.name}"), KINDS["vqa"], read, ["test"])
        )
        listing.put(tasks[-1])
    listing.put(seqio.Mixture(task_name("vqa", name), tasks, default_rate=1.0))


def features_for(names: Sequence[str], task: str = "") -> Mapping[str, seqio.Feature] | None:
    """The features of a registered task or mixture; else of a kind that has all of `names`."""
    if is_registered(task):
        features = [seqio.get_mixture_or_task(task).output_features]
    else:
        features = [kind.features for kind in KINDS.values()]
    return next((found for found in features if set(names) <= found.keys()), None)


def is_registered(name: str) -> bool:
    return name in seqio.TaskRegistry.names() or name in seqio.MixtureRegistry.names()


def _of_source(name: str, kind: Kind, data: DataDir, part: str) -> Iterator[records.Record]:
    return kind.records(data.source(name), part, data.vocabulary)


def _rates(mixture: str, sources: Any) -> dict[str, Any]:
    entries: list[Any] = list(sources.items() if isinstance(sources, Mapping) else sources)
    are_names = [isinstance(entry, str) for entry in entries]
    if isinstance(sources, str) or len(set(are_names)) != 1:
        raise InputError(f"mixture {mixture!r} needs a list of sources, or a rate for each one")
    rates = dict.fromkeys(entries, _root_of_size) if all(are_names) else dict(entries)
    for source, rate in rates.items():
        if not (callable(rate) or (isinstance(rate, numbers.Real) and 0 < float(rate) < math.inf)):
            raise InputError(f"the rate of {source} must be a number above 0, not {rate!r}")
    return rates


def _root_of_size(task: seqio.Task) -> float:
    return float(task.num_input_examples("train") ** 0.5)
