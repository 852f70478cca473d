"""What a result is called. A new one never takes the place of another model's, or of a larger."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from crossvqa.chat import addresses
from crossvqa.errors import InputError
from crossvqa.runs.results import StoredAnswers
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path

_Results = Mapping[str, Mapping[str, Any]]


def default_name(spec: str) -> str:
    return _tidy(re.split("[:/]", spec.rstrip("/"))[-1])


def checked(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(f"{name!r} cannot name a result; give --name of letters, digits and _.-")
    return name


def origin_of(predictions: Path | None, spec: str, base_url: str | None) -> str | None:
    """Tells apart two files of one name, and two endpoints that serve one."""
    if predictions and not paths.is_remote(predictions):
        return storage.fingerprint(os.path.realpath(predictions))
    address = addresses.remove_secrets(addresses.resolve(base_url))
    is_elsewhere = spec.startswith("openai:") and (base_url or address != addresses.OPENAI)
    return storage.fingerprint(predictions or address) if predictions or is_elsewhere else None


def free_name(new: StoredAnswers, results: _Results, file: Path | None, is_given: bool) -> str:
    """Two files or endpoints with one SPEC get two names, unless the user gave both the same."""
    if (earlier := results.get(new.name, {}).get("model", new.model)) != new.model:
        raise InputError(f"{new.name} is already the result of {earlier}; give another --name")
    names = _longer_names(new.name, file)
    return next(n for n in names if is_given or n not in results or _is_same_model(new, results[n]))


def find_lack(new: StoredAnswers, earlier: StoredAnswers | None) -> str | None:
    """Returns what an earlier result has that a new one would lose, as a clause."""
    if not earlier:
        return None
    if new.max_images and (not earlier.max_images or earlier.max_images > new.max_images):
        return "has a result on more images"
    ours, theirs = map(_list_answers, (new, earlier))
    lost = sum((ours[key] is None) - (theirs[key] is None) for key in ours.keys() & theirs)
    return f"has a result with {lost:,} more answers" if lost > 0 else None


def _list_answers(stored: StoredAnswers) -> dict[Any, str | None]:
    altered = {
        (source, flaw, key): answer
        for source, found in stored.altered.items()
        for flaw, answers in found["answers"].items()
        for key, answer in answers.items()
    }
    return {**stored.predictions, **altered}


def _is_same_model(new: StoredAnswers, result: Mapping[str, Any]) -> bool:
    if result["model"] != new.model:
        return False
    if not new.model.startswith("file:"):
        return result.get("origin", new.origin) == new.origin
    return result.get("origin") == new.origin or result["predictions"] == new.predictions


def _longer_names(name: str, file: Path | None) -> Iterator[str]:
    yield name
    if file:
        yield (name := f"{_tidy(file.parent.name)[:40]}_{name}".lstrip(".-"))
    yield from (f"{name}_{number}" for number in itertools.count(2))


def _tidy(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)
