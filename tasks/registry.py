"""Registers the tasks of sources, of exported pairs and of a grid, and mixtures of them."""

import difflib
import functools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import seqio

from crossvqa.data.example import PARTS
from crossvqa.data.prepared import DataDir
from crossvqa.data.sources import check_name
from crossvqa.data.splits import find_splits
from crossvqa.errors import InputError, list_some
from crossvqa.runtime import paths
from crossvqa.runtime.paths import PathLike
from crossvqa.tasks import records
from crossvqa.tasks.datasets import make_task
from crossvqa.tasks.kinds import KINDS, KINDS_FOR

PAPERS_SOURCES = dict.fromkeys(("vqa2", "vizwiz", "gqa"), "questions")
PAPERS_SOURCES |= {"coco": "captions", "cc12m": "captions"}
PAPERS_SOURCES |= {"refcocog": "expressions", "vcr": "choices"}


# The sources and rates that `register_mixture` was given, by the mixture's name.
_mixtures: dict[str, dict[str, Any]] = {}


def name_task(kind: str, name: str) -> str:
    """Returns what seqio calls a source's or a mixture's task of this kind."""
    return f"crossvqa_{kind}_{name}".rstrip("_")


def register_source(name: str, holds: str | None = None) -> None:
    """Registers `crossvqa_KIND_NAME` for each kind of task in docs/training.md that suits it.

    It reads nothing, and calling it again replaces nothing.

    Args:
        name: The source's name, as given to `crossvqa prepare`.
        holds: `questions`, `captions`, `expressions` or `choices`. For a source that holds several,
            call it once for each. By default it is what an earlier call said, or what the papers'
            source of this name holds, or `questions`.
    """
    check_name(name)
    if not (suited := KINDS_FOR.get(holds or PAPERS_SOURCES.get(name, "questions"))):
        raise InputError(f"a source holds one of {list_some(KINDS_FOR)}, not {holds!r}")
    if not holds and any(_has_task(kind, name) for kind in KINDS if kind not in suited):
        return
    for kind in suited:
        if not _has_task(kind, name):
            _register(_make_source_task(kind, name))


def register_mixture(
    name: str, sources: Sequence[str] | Mapping[str, float] | Sequence[tuple[str, float]]
) -> None:
    """Registers the sources, and `crossvqa_KIND_NAME` for each kind of task that all have.

    Args:
        name: Replaces any mixture of this name.
        sources: The sources' names, with or without their rates. Without, a task's rate is the
            square root of its training examples, so that a small style is still heard.
    """
    rates = _parse_rates(name, sources)
    for source in rates:
        register_source(source)
    _mixtures[name] = rates
    for kind in KINDS:
        seqio.MixtureRegistry.remove(name_task(kind, name))
        if all(_has_task(kind, source) for source in rates):
            _register(_make_mixture(kind, name))


def register_export(name: str, folder: PathLike) -> None:
    """Registers `crossvqa_vqa_NAME` on the pairs that `crossvqa export --format train` wrote.

    Their images' features are those of the data folder, which must have the run's sources.

    Args:
        name: Replaces any such task of this name.
        folder: The one that holds `train.jsonl`.
    """
    check_name(name)
    read = functools.partial(records.read_exported_records, paths.as_path(folder))
    _register(make_task(name_task("vqa", name), KINDS["vqa"], read, PARTS))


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
        read = functools.partial(records.read_generated_records, split)
        task = make_task(name_task("vqa", f"{name}_{split.name}"), KINDS["vqa"], read, ["test"])
        _register(task)
        tasks.append(task)
    _register(seqio.Mixture(name_task("vqa", name), tasks, default_rate=1.0))


def find_task(name: str, sources: Iterable[str]) -> seqio.Task | seqio.Mixture:
    """Registers a data folder's sources, and returns the task or mixture of this name.

    Only reading a source tells all that it holds, such as captions beside its questions. So a
    command may name any kind of task of these sources or of a mixture, registered or not.
    """
    sources = list(sources)
    for source in sources:
        register_source(source)
    if _is_registered(name):
        return seqio.get_mixture_or_task(name)
    for kind in KINDS:
        for mixture in _mixtures:
            if name == name_task(kind, mixture):
                return _make_mixture(kind, mixture)
        for source in sources:
            if name == name_task(kind, source):
                return _make_source_task(kind, source)
    known = [*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()]
    nearest = list_some(difflib.get_close_matches(name, known, n=8, cutoff=0), 8)
    raise InputError(f"no task or mixture is named {name!r}; the nearest are {nearest}")


def find_features(names: Sequence[str], task: str = "") -> Mapping[str, seqio.Feature] | None:
    """Returns the features of `task` if it is registered, or else of a kind that has `names`."""
    if _is_registered(task):
        features = [seqio.get_mixture_or_task(task).output_features]
    else:
        features = [kind.features for kind in KINDS.values()]
    return next((found for found in features if set(names) <= found.keys()), None)


def _is_registered(name: str) -> bool:
    return name in seqio.TaskRegistry.names() or name in seqio.MixtureRegistry.names()


def _has_task(kind: str, source: str) -> bool:
    return name_task(kind, source) in seqio.TaskRegistry.names()


def _register(provider: seqio.Task | seqio.Mixture) -> None:
    """Registers it, in the place of any of its name."""
    registry = seqio.TaskRegistry if isinstance(provider, seqio.Task) else seqio.MixtureRegistry
    registry.remove(provider.name)
    registry.add_provider(provider.name, provider)


def _make_source_task(kind: str, source: str) -> seqio.Task:
    def read(data: DataDir, part: str) -> Iterator[records.Record]:
        return KINDS[kind].records(data.open_source(source), part, data.vocabulary)

    return make_task(name_task(kind, source), KINDS[kind], read, PARTS)


def _make_mixture(kind: str, name: str) -> seqio.Mixture:
    tasks = []
    for source, rate in _mixtures[name].items():
        if _has_task(kind, source):
            task = seqio.TaskRegistry.get(name_task(kind, source))
        else:
            task = _make_source_task(kind, source)
        tasks.append((task, rate))
    return seqio.Mixture(name_task(kind, name), tasks)


def _parse_rates(mixture: str, sources: Any) -> dict[str, Any]:
    entries: list[Any] = list(sources.items() if isinstance(sources, Mapping) else sources)
    are_names = [isinstance(entry, str) for entry in entries]
    if isinstance(sources, str) or len(set(are_names)) != 1:
        raise InputError(f"mixture {mixture!r} needs a list of sources, or a rate for each one")
    rates = dict.fromkeys(entries, _compute_default_rate) if all(are_names) else dict(entries)
    for source, rate in rates.items():
        if not (callable(rate) or (isinstance(rate, numbers.Real) and 0 < float(rate) < math.inf)):
            raise InputError(f"the rate of {source} must be a number above 0, not {rate!r}")
    return rates


def _compute_default_rate(task: seqio.Task) -> float:
    return float(task.num_input_examples("train") ** 0.5)
