"""A run's results over time: those that were replaced, baselines, and TensorBoard's events."""

import os
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from crossvqa.diagnosis.division import Result
from crossvqa.errors import InputError, list_some, spell_argument
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path, PathLike

_EARLIER, _EVENTS = "earlier", "tensorboard"
_SETTINGS = ("home", "given_rule", "source_rules", "judge")


def keep_replaced(file: Path, new: Result) -> None:
    """Copies a result to `earlier/NAME@N.json`, unless the new one holds all that it did."""
    if not (old := storage.read_manifest(file)):
        return
    is_alike = all(old.get(key, new[key]) == new[key] for key in _SETTINGS)
    if not (is_alike and old["predictions"].items() <= new["predictions"].items()):
        name = f"{file.stem}@{_count_earlier(file) + 1}.json"
        storage.write_bytes(file.parent / _EARLIER / name, paths.read_bytes(file))


def find_baseline(given: PathLike, folder: Path | None) -> tuple[str, dict[str, Any]]:
    """Reads a result by its file, or by its name in a run's `results` folder."""
    name = os.fspath(given)
    places = [] if folder is None else [folder, folder / _EARLIER]
    known = {f.stem: f for place in places for f in paths.list_matching(place, "[!.]*.json")}
    if not (file := known.get(name) or paths.as_path(given)).exists() or file.is_dir():
        stored = f", or one of {list_some(known, 20)}" if known else ""
        raise InputError(
            f"{spell_argument('baseline')} names no result: {name}. Give a file such as "
            f"RUN/results/NAME.json{stored}"
        )
    try:
        result = storage.read_manifest(file)
    except InputError:
        result = {}
    if not {"predictions", "home", "model"} <= result.keys():
        raise InputError(
            f"{file}: is no stored result, which has the answer to each question. "
            f"{spell_argument('out')} keeps one, as RUN/results/NAME.json"
        )
    return file.stem, result


def write_events(file: Path, result: Result) -> None:
    """Writes a result's figures for TensorBoard. Each result of a name is one step."""
    from tensorboardX import summary
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter

    step = _count_earlier(file) + 1
    found = [summary.scalar(tag, one["value"]) for tag, one in _list_figures(result) if one]
    found.append(summary.text("findings", "".join(f"    {s}\n" for s in result["findings"])))
    with tempfile.TemporaryDirectory() as folder:
        writer = RecordWriter(draft := os.path.join(folder, "events"))
        for one in found:
            writer.write(Event(wall_time=time.time(), step=step, summary=one).SerializeToString())
        writer.close()
        target = file.parent / _EVENTS / file.stem / f"events.out.tfevents.{step:06}"
        storage.write_bytes(target, Path(draft).read_bytes())


def _count_earlier(file: Path) -> int:
    earlier = paths.list_matching(file.parent / _EARLIER, f"{file.stem}@*.json")
    numbers = (one.stem.rpartition("@")[2] for one in earlier)
    return max((int(number) for number in numbers if number.isdigit()), default=0)


def _list_figures(result: Result) -> Iterator[tuple[str, Any]]:
    for name, group in (result["splits"] | result["real"]).items():
        yield f"accuracy/{name}", group["accuracy"]
    for name, real in result["real"].items():
        yield f"drop/{name}", real["drop"]
        yield from ((f"{part}/{name}", one) for part, one in (real["parts"] or {}).items())
    for name, compared in (result["baseline"] or {}).get("sources", {}).items():
        yield f"change/{name.replace(' (', '_').rstrip(')')}", compared["change"]
