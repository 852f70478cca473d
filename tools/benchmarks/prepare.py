"""Prepares 44,000 questions and then 440,000, in VQA v2's layout, and reads them for training.

There are ten answers a question and 5.4 questions per image, as in VQA v2. The text is random,
and the images are tiny and take the demo's featurizer: this measures all but the detector.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import in_new_process
from PIL import Image

import crossvqa

_QUESTIONS_PER_IMAGE = 5.4
_OPENINGS = ("What is", "What color", "How many", "Is the", "Are there", "Where is", "Does the")


def write_source(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    words = ["".join(letters) for letters in rng.choice(list("aeioubdgklmnprst"), (20_000, 6))]
    drawn = (rng.zipf(1.3, (count, 15)) % len(words)).tolist()
    questions, annotations = [], []
    for number, ids in enumerate(drawn):
        key = {"question_id": number, "image_id": int(number / _QUESTIONS_PER_IMAGE)}
        text = " ".join([_OPENINGS[number % len(_OPENINGS)], *(words[i] for i in ids[:5])])
        questions.append(key | {"question": f"{text}?"})
        votes = [
            {"answer": words[i], "answer_confidence": "yes", "answer_id": place}
            for place, i in enumerate(ids[5:], 1)
        ]
        annotations.append(key | {"answer_type": "other", "answers": votes})
    for name, records in (("questions", questions), ("annotations", annotations)):
        (folder / f"v2_mscoco_train2014_{name}.json").write_text(json.dumps({name: records}))
    (images := folder / "train2014").mkdir()
    for number in range(questions[-1]["image_id"] + 1):
        pixels = rng.integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(images / f"COCO_train2014_{number:012}.jpg")


def prepare(source: Path, data: Path) -> dict[str, float]:
    from crossvqa.tasks.location import open_data
    from crossvqa.training.task_data import TaskReader

    # Loading the libraries is left out, or it would flatter the ratio.
    work, start = crossvqa.prepare, time.perf_counter()
    counts = work({"vqa2": source}, data, recipe="demo", gin_bindings=["Blobs.image_size = 16"])
    prepared = time.perf_counter()
    TaskReader.open(open_data(data), "crossvqa_vqag_vqa2", None).read("train", "val")
    return {
        "questions": counts["vqa2"]["questions"],
        "images": counts["vqa2"]["images"],
        "prepare_seconds": prepared - start,
        "read_seconds": time.perf_counter() - prepared,
    }


def main() -> None:
    results = []
    for count in (44_000, 440_000):
        with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as data:
            write_source(Path(source), count)
            results.append(in_new_process(prepare, Path(source), Path(data)))
    small, large = (r["prepare_seconds"] + r["read_seconds"] for r in results)
    print(json.dumps({"sources": results, "time_ratio": large / small}, indent=1))


if __name__ == "__main__":
    main()
