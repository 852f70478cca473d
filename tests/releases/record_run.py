"""Writes `<commit>/run.tar.xz`: a tiny reviewed run, and the figures that its release gave.

Run it with that release installed: `python record_run.py FOLDER`.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import crossvqa

# A run holds the paths of its images, so it is written where they say nothing of the machine.
TOP = Path(tempfile.gettempdir(), "crossvqa-release")
SETTINGS = """
Scenes.train_images = 8
Scenes.held_out_images = 6
TRAIN_STEPS = 700
EVAL_PERIOD = 700
GeneratorConfig.width = 16
GeneratorConfig.mlp_width = 16
GeneratorConfig.num_layers = 1
GeneratorConfig.num_heads = 2
GeneratorConfig.image_mask_rate = 0.2
VocabularySizes.pieces = 200
generator/Training.learning_rate = 2e-2
generator/Training.min_image_share = 0.5
TASK_FEATURE_LENGTHS = {'inputs': 12, 'labels': 1, 'targets': 24}
TaggerConfig.width = 4
ClassifierConfig.word_width = 2
ClassifierConfig.question_width = 4
ClassifierConfig.joint_width = 4
ClassifierConfig.head_width = 4
tagger/Training.steps = 200
classifier/Training.steps = 300
Generation.max_images = 6
Partitioning.num_devices = 1
""".strip().splitlines()
TRANSFORMER = """
MIXTURE_OR_TASK_NAME = 'crossvqa_vqa_clean'
TransformerConfig.width = 4
TransformerConfig.mlp_width = 4
TransformerConfig.num_heads = 1
TransformerConfig.image_width = 2
TransformerConfig.image_heads = 1
TransformerConfig.text_layers = 1
TransformerConfig.num_regions = 4
Partitioning.num_devices = 1
""".strip().splitlines()


def answer(images, questions):
    return ["yes" if question.startswith("Is") else "red" for question in questions]


def main(folder):
    shutil.rmtree(TOP, ignore_errors=True)
    run = TOP / "run"
    summary = crossvqa.demo(run, gin_bindings=SETTINGS)
    own = crossvqa.diagnose(run, model="py:__main__:answer", home="clean", max_images=3)
    records = list(crossvqa.records(run))
    verdicts = ["yes,yes,"] * 5 + ["yes,no,blue"] * 2 + ["no,,"]
    rows = [f"{record['id']},a,{verdicts[n % 8]}" for n, record in enumerate(records)]
    (TOP / "verdicts.csv").write_text("\n".join(["id,reviewer,relevant,correct,answer", *rows]))
    review = crossvqa.review_splits(run, reviewers=1, verdicts=TOP / "verdicts.csv")

    model, data = TOP / "vilbert", run / "data"
    files = ["models/vilbert_small.gin", "runs/pretrain.gin"]
    bindings = [*TRANSFORMER, f"MODEL_DIR = '{model}'", "TRAIN_STEPS = 5"]
    crossvqa.train(files, bindings, data_dir=data)
    bindings = [TRANSFORMER[0], f"CHECKPOINT_PATH = '{model}'", f"EVAL_OUTPUT_DIR = '{TOP}/eval'"]
    expected = {
        "settings": SETTINGS,
        "transformer_settings": TRANSFORMER,
        "summary_keys": list(summary),
        "records": [{k: v for k, v in r.items() if k != "image_path"} for r in records],
        "review": review,
        "function": own,
        "diagnosis": crossvqa.diagnose(run, model="classifier"),
        "asked": crossvqa.Asker(run).ask(run / "scenes/night/val/00000.png", style="clean"),
        "transformer": crossvqa.evaluate(["runs/eval.gin"], bindings, data_dir=data),
    }
    (TOP / "expected.json").write_text(json.dumps(expected))

    def kept(entry):
        is_drawn = entry.name.startswith("run/report") or "events.out" in entry.name
        return None if is_drawn else entry.replace(uname="", gname="", deep=False)

    with tarfile.open(Path(folder, "run.tar.xz"), "w:xz", preset=9) as archive:
        for name in ("run", "vilbert", "expected.json"):
            archive.add(TOP / name, name, filter=kept)


if __name__ == "__main__":
    main(sys.argv[1])
