"""The captioning metrics, with the conventions and the scale of the COCO caption server.

BLEU, ROUGE-L and CIDEr-D are computed here. METEOR and SPICE run their authors' Java programs,
which the `metrics` extra carries.
"""

import atexit
import functools
import importlib.util
import json
import math
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from crossvqa.text.questions import to_model_text

Words = Sequence[str]

_ORDERS = range(1, 5)
_ROUGE_BETA, _CIDER_SIGMA = 1.2, 6.0
_CLITIC = re.compile(r"(?<=\w)(n't|'(?:s|re|ve|ll|d|m))\b|(?<=\bcan)(not)\b")
_TOKEN = re.compile(r"n't|'(?:s|re|ve|ll|d|m)\b|\w+(?:(?:[-/.']|(?<=\d)[,:](?=\d))\w+)*|[&%$#@+=/]")
# METEOR cannot read its own numbers where the decimal mark is a comma.
_JAVA = ("java", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")
_PARSER = "stanford-corenlp-3.6.0"


class UnavailableError(Exception):
    """The metric cannot be had here. The message says why."""


def tokenize(text: str) -> list[str]:
    """Splits a text nearly as the Penn Treebank does, without punctuation, and without Java.

    >>> tokenize("Isn't the man's T-shirt 1,000 years old?")
    ['is', "n't", 'the', 'man', "'s", 't-shirt', '1,000', 'years', 'old']
    """
    return _TOKEN.findall(_CLITIC.sub(r" \g<0>", to_model_text(text)))


def count_ngrams(words: Words, order: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(words[i : i + order]) for i in range(len(words) - order + 1))


def bleu(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> list[float]:
    """Returns BLEU-1 to 4 of the whole corpus, against the closest reference lengths."""
    matched, written, expected = Counter[int](), Counter[int](), 0
    for words, truths in zip(candidates, references, strict=True):
        expected += min((abs(len(truth) - len(words)), len(truth)) for truth in truths)[1]
        for order in _ORDERS:
            allowed: Counter[tuple[str, ...]] = Counter()
            for truth in truths:
                allowed |= count_ngrams(truth, order)
            grams = count_ngrams(words, order)
            matched[order] += (grams & allowed).total()
            written[order] += grams.total()
    brevity = math.exp(min(0, 1 - expected / max(written[1], 1)))
    precisions = [matched[order] / max(written[order], 1) for order in _ORDERS]
    return [brevity * math.prod(precisions[:order]) ** (1 / order) for order in _ORDERS]


def rouge_l(words: Words, truths: Sequence[Words]) -> float:
    """Returns ROUGE-L. The best precision and recall may come from different references."""
    common = [_measure_common_subsequence(words, truth) for truth in truths]
    if not any(common):
        return 0.0
    precision = max(common) / len(words)
    recall = max(n / max(len(truth), 1) for n, truth in zip(common, truths, strict=True))
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


def cider(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> list[list[float]]:
    """Returns CIDEr-D of each candidate against each of its references.

    Document frequencies come from these references, so the scores of batches cannot be averaged.
    """
    frequency = Counter(
        gram
        for truths in references
        for gram in {gram for truth in truths for n in _ORDERS for gram in count_ngrams(truth, n)}
    )

    def weigh(words: Words, order: int) -> dict[tuple[str, ...], float]:
        counts = count_ngrams(words, order).items()
        return {g: count * math.log(len(references) / max(frequency[g], 1)) for g, count in counts}

    def compare(words: Words, truth: Words) -> float:
        cosines = []
        for order in _ORDERS:
            ours, theirs = weigh(words, order), weigh(truth, order)
            product = sum(min(ours[g], theirs[g]) * theirs[g] for g in ours if g in theirs)
            norms = math.hypot(*ours.values()) * math.hypot(*theirs.values())
            cosines.append(product / (norms or 1))
        gap = max(len(words), 1) - max(len(truth), 1)
        return 10 * fmean(cosines) * math.exp(-(gap**2) / (2 * _CIDER_SIGMA**2))

    pairs = zip(candidates, references, strict=True)
    return [[compare(words, truth) for truth in truths] for words, truths in pairs]


def meteor(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Returns METEOR of the whole corpus. Each text is tokens joined by spaces."""
    process = start_meteor()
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
        start_meteor.cache_clear()
        raise UnavailableError("METEOR's Java program stopped; it needs 2 GB") from error


def spice(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Returns the mean SPICE, of texts as for `meteor`. The parser is never downloaded."""
    home = _find_programs() / "spice"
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


@functools.cache
def start_meteor() -> "subprocess.Popen[str]":
    """Starts METEOR. It takes ten seconds to load its paraphrases, so one serves every call."""
    jar = _find_programs() / "meteor" / "meteor-1.5.jar"
    process = subprocess.Popen(
        [*_JAVA, "-Xmx2G", "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        encoding="utf-8",
    )
    atexit.register(process.kill)
    return process


def _find_programs() -> Path:
    found = importlib.util.find_spec("pycocoevalcap")
    if not (found and found.submodule_search_locations):
        raise UnavailableError("install crossvqa's `metrics` extra")
    if not shutil.which("java"):
        raise UnavailableError("install Java")
    return Path(next(iter(found.submodule_search_locations)))


def _measure_common_subsequence(first: Words, second: Words) -> int:
    row = [0] * (len(second) + 1)
    for word in first:
        above = row.copy()
        for index, other in enumerate(second):
            if word == other:
                row[index + 1] = above[index] + 1
            else:
                row[index + 1] = max(row[index], above[index + 1])
    return row[-1]
