"""What lmms-eval calls. An export holds this as `utils.py`, with the scoring rules written in."""

import json
import math
import pathlib
import string
from typing import Any

from crossvqa.metrics.published_rules import BY_BEST_REFERENCE, BY_VOTES, vqa_accuracy


def doc_to_visual(doc: dict[str, Any]) -> list[Any]:
    return [doc["image"].convert("RGB")]


def doc_to_text(doc: dict[str, Any], lmms_eval_specific_kwargs: dict[str, str]) -> str:
    options = [f"{letter}. {option}" for letter, option in _letter_options(doc)]
    prompt = lmms_eval_specific_kwargs["choice_prompt" if options else "prompt"]
    return prompt.replace("{question}", "\n".join([doc["question"], *options]))


def process_results(doc: dict[str, Any], results: list[str]) -> dict[str, Any]:
    prediction = {"question_id": doc["id"], "answer": results[0]}
    score = _mark(results[0], doc) if doc["answers"] else math.nan
    return {"accuracy": {"score": score, "image_id": doc["image_id"], **prediction}}


def aggregate(results: list[dict[str, Any]], args: Any = None) -> float:
    """Also writes the predictions, for `crossvqa diagnose`."""
    if output := getattr(args, "output_path", None):
        source, is_real, _ = results[0]["question_id"].partition("/")
        name = f"real_{source}" if is_real else source.rpartition("-")[0]
        file = pathlib.Path(output, "predictions", f"{name}.json")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps([{k: r[k] for k in ("question_id", "answer")} for r in results]))
    return sum(result["score"] for result in results) / len(results)


def _letter_options(doc: dict[str, Any]) -> list[tuple[str, str]]:
    return list(zip(string.ascii_uppercase, doc.get("options") or (), strict=False))


def _mark(reply: str, doc: dict[str, Any]) -> float:
    """Marks by the source's rule, from 0 to 1. Only `diagnose` finds an answer in a sentence."""
    rule, references = doc.get("rule"), list(doc["answers"])
    if not reply.strip():
        return 0.0
    references += [letter for letter, option in _letter_options(doc) if option in references]
    if compare := BY_BEST_REFERENCE.get(str(rule)):
        return float(max(compare(reply.strip(), one.strip()) for one in references))
    if doc.get("options") and rule not in BY_VOTES:
        return max(vqa_accuracy(reply, [one]) for one in references) / 100
    return vqa_accuracy(reply, references, str(rule) if rule in BY_VOTES else "normalized") / 100
