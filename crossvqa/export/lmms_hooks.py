"""What lmms-eval calls. An export holds this as `utils.py`, with the normaliser written in."""

import json
import pathlib
from typing import Any

from crossvqa.text.matching import comparable


def doc_to_visual(doc: dict[str, Any]) -> list[Any]:
    return [doc["image"].convert("RGB")]


def doc_to_text(doc: dict[str, Any], lmms_eval_specific_kwargs: dict[str, str]) -> str:
    return lmms_eval_specific_kwargs["prompt"].replace("{question}", doc["question"])


def process_results(doc: dict[str, Any], results: list[str]) -> dict[str, Any]:
    is_right = (given := comparable(results[0])) and given in map(comparable, doc["answers"])
    prediction = {"question_id": doc["id"], "answer": results[0]}
    return {"accuracy": {"score": float(bool(is_right)), "image_id": doc["image_id"], **prediction}}


def aggregate(results: list[dict[str, Any]], args: Any = None) -> float:
    """Also writes the predictions, for `crossvqa diagnose`."""
    if output := getattr(args, "output_path", None):
        split = results[0]["question_id"].rpartition("-")[0]
        file = pathlib.Path(output, "predictions", f"{split}.json")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(results))
    return sum(result["score"] for result in results) / len(results)
