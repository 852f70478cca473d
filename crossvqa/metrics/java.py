"""METEOR and SPICE, by their authors' Java programs as the `metrics` extra carries them."""

import atexit
import functools
import importlib.util
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

# METEOR cannot read its own numbers where the decimal mark is a comma.
_JAVA = ("java", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")
_PARSER = "stanford-corenlp-3.6.0"


class UnavailableError(Exception):
    """The metric cannot be had here. The message says why."""


def meteor(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Takes tokens joined by spaces."""
    process = _meteor_process()
    assert process.stdin and process.stdout
    try:
        statistics = []
        for text, truths in zip(candidates, references, strict=True):
            print("SCORE", *truths, text, sep=" ||| ", file=process.stdin, flush=True)
            statistics.append(process.stdout.readline().strip())
        print("EVAL", *statistics, sep=" ||| ", file=process.stdin, flush=True)
        *_, overall = (process.stdout.readline() for _ in range(len(statistics) + 1))
        return float(overall)
    except (OSError, ValueError) as error:
        _meteor_process.cache_clear()
        raise UnavailableError("METEOR's Java program stopped; it needs 2 GB") from error


def spice(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Takes tokens joined by spaces. The parser is never downloaded."""
    home = _programs() / "spice"
    folder = Path(os.environ.get("CROSSVQA_CORENLP") or home / "lib")
    parser = [folder / f"{_PARSER}{part}.jar" for part in ("", "-models")]
    if not all(jar.is_file() for jar in parser):
        raise UnavailableError(f"set CROSSVQA_CORENLP to a folder with {_PARSER}'s two jars")
    pairs = enumerate(zip(candidates, references, strict=True))
    items = [{"image_id": i, "test": text, "refs": list(truths)} for i, (text, truths) in pairs]
    jars = os.pathsep.join(map(str, [home / "spice-1.0.jar", *parser]))
    with tempfile.TemporaryDirectory() as work:
        Path(work, "in.json").write_text(json.dumps(items))
        program = ["edu.anu.spice.SpiceScorer", "in.json", "-out", "out.json", "-silent"]
        command = [*_JAVA, "-Xmx8G", "-cp", jars, *program]
        done = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
        if done.returncode:
            raise UnavailableError(f"SPICE's Java program failed: {done.stderr[-300:].strip()}")
        scored = json.loads(Path(work, "out.json").read_bytes())
    return fmean(item["scores"]["All"]["f"] for item in scored)


def _programs() -> Path:
    found = importlib.util.find_spec("pycocoevalcap")
    if not (found and found.submodule_search_locations):
        raise UnavailableError("install crossvqa's `metrics` extra")
    if not shutil.which("java"):
        raise UnavailableError("install Java")
    return Path(next(iter(found.submodule_search_locations)))


@functools.cache
def _meteor_process() -> "subprocess.Popen[str]":
    """It takes ten seconds to load its paraphrases, so one serves every call."""
    jar = _programs() / "meteor" / "meteor-1.5.jar"
    process = subprocess.Popen(
        [*_JAVA, "-Xmx2G", "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        encoding="utf-8",
    )
    atexit.register(process.kill)
    return process
