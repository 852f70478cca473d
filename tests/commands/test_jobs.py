import json
import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import crossvqa
from crossvqa import InputError

MODEL = "models/classifier_tiny.gin"
COMMON = ["MIXTURE_OR_TASK_NAME = 'crossvqa_vqa_vqa2'", "Partitioning.num_devices = 1"]


@pytest.fixture(scope="module")
def trained(data_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    bindings = [*COMMON, f"MODEL_DIR = '{folder}'", "TRAIN_STEPS = 40", "LEARNING_RATE = 1e-2"]
    crossvqa.train([MODEL, "runs/pretrain.gin"], bindings, data_dir=data_dir)
    return folder


def evaluate(checkpoint, data_dir, out, *bindings, files=()):
    paths = [f"CHECKPOINT_PATH = '{checkpoint}'", f"EVAL_OUTPUT_DIR = '{out}'"]
    results = crossvqa.evaluate(
        [*files, "runs/eval.gin"], [*COMMON, *paths, *bindings], data_dir=data_dir
    )
    return results["crossvqa_vqa_vqa2"]


def test_eval_and_scoring_infers_shards_agree(cli, trained, data_dir, scenes, tmp_path):
    metrics = evaluate(trained / "checkpoint_40", data_dir, tmp_path, files=[MODEL])
    assert (metrics["step"], metrics["examples"]) == (40, 24)
    assert metrics["vqa_accuracy"] == pytest.approx(metrics["accuracy"])
    history = tmp_path / "inference_eval" / "crossvqa_vqa_vqa2-metrics.jsonl"
    assert json.loads(history.read_text()) == metrics
    events = EventAccumulator(str(history.with_name("crossvqa_vqa_vqa2"))).Reload()
    [event] = events.Scalars("eval/vqa_accuracy")
    assert (event.step, event.value) == (40, pytest.approx(metrics["vqa_accuracy"]))
    for shard in (0, 1):
        status, _, _ = cli(
            *("infer", "--gin_file=runs/infer.gin", f"--data_dir={data_dir}", "--shard_id", shard),
            *(f"--gin.CHECKPOINT_PATH={trained}", f"--gin.INFER_OUTPUT_DIR={tmp_path}"),
            *("--gin.NUM_SHARDS=2", *(f"--gin_bindings={binding}" for binding in COMMON)),
        )
        assert status == 0
    assert len(list(tmp_path.glob("*-predict.jsonl-*-of-00002"))) == 2
    assert crossvqa.score(scenes["clean"], tmp_path)["accuracy"] == metrics["vqa_accuracy"]


def test_fine_tuning_starts_from_the_checkpoint(trained, data_dir, tmp_path):
    bindings = [f"MODEL_DIR = '{tmp_path}'", f"INITIAL_CHECKPOINT_PATH = '{trained}'"]
    bindings += [*COMMON, "TRAIN_STEPS = 1", "LEARNING_RATE = 0.0"]
    crossvqa.train([MODEL, "runs/finetune.gin"], bindings, data_dir=data_dir)
    losses = [evaluate(model, data_dir, tmp_path)["loss"] for model in (trained, tmp_path)]
    assert losses[0] == losses[1]


def test_a_mismatch_with_the_checkpoint_is_named(trained, data_dir, scenes, tmp_path):
    with pytest.raises(InputError, match="joint_width was 64, now 128"):
        evaluate(trained, data_dir, tmp_path, files=["models/classifier_small.gin"])
    with pytest.raises(InputError, match="which the task crossvqa_tagger_vqa2 lacks"):
        evaluate(trained, data_dir, tmp_path, "MIXTURE_OR_TASK_NAME = 'crossvqa_tagger_vqa2'")
    with pytest.raises(InputError, match="no task or mixture is named 'nope'"):
        evaluate(trained, data_dir, tmp_path, "MIXTURE_OR_TASK_NAME = 'nope'")

    copy = shutil.copytree(data_dir, tmp_path / "data")
    options = {"recipe": "demo", "gin_bindings": ["Blobs.image_size = 48"]}
    crossvqa.prepare({"vqa2": scenes["clean"]}, copy, **options)
    with pytest.raises(InputError, match=r"other features.*image_size was 96, now 48"):
        evaluate(trained, copy, tmp_path)
    crossvqa.prepare({"vqa2": scenes["blurred"]}, copy, recipe="demo")
    with pytest.raises(InputError, match="another vocabulary"):
        evaluate(trained, copy, tmp_path)
