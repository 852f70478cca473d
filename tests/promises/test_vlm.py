"""Published models in Flax: as writers on any devices, and tuned as generators or VQA models."""

import importlib
import json
import shutil
import signal
import time

import numpy as np
import orbax.checkpoint as ocp
import pytest

import crossvqa
from crossvqa.runtime.paths import Path
from crossvqa.training.checkpoints import list_steps

SHORT = ["TRAIN_STEPS=200", "BATCH_SIZE=16", "EVAL_PERIOD=100", "Generation.batch_size=16"]
SHORT += ["generator/Training.learning_rate=0.02", "generator/Training.dtype='float32'"]
SHORT += ["tagger/Training.steps=20", "tagger/Training.batch_size=16", "LORA_RANK=8"]
SHORT = [f"--gin.{binding}" for binding in SHORT]


def list_arguments(scenes, recipe, flags):
    sources = [f"--source={name}={scenes[name]}" for name in ("clean", "blurred")]
    others = [f"--recipe={recipe}", "--gin.Recipe.train_classifiers=False"]
    return ["run", *sources, *others, *flags(), *SHORT]


@pytest.fixture(scope="module")
def tuned(start, scenes, tiny_smolvlm_gin, tmp_path_factory):
    arguments = list_arguments(scenes, "smolvlm", tiny_smolvlm_gin)
    start(*arguments, "--out", run := tmp_path_factory.mktemp("tuned")).finish()
    return run


@pytest.fixture(scope="module")
def tuned_gemma3(start, scenes, tiny_gemma3_gin, tmp_path_factory):
    arguments = list_arguments(scenes, "gemma3", tiny_gemma3_gin)
    start(*arguments, "--out", run := tmp_path_factory.mktemp("tuned")).finish()
    return run


@pytest.mark.parametrize(("recipe", "run"), [("smolvlm", "tuned"), ("gemma3", "tuned_gemma3")])
def test_a_tuned_model_writes_the_grid_and_a_kill_changes_no_bit(
    start, scenes, request, recipe, run, tmp_path
):
    tuned, flags = map(request.getfixturevalue, (run, f"tiny_{recipe}_gin"))
    arguments = list_arguments(scenes, recipe, flags)
    pairs = list(crossvqa.records(tuned))
    assert {pair["style"] for pair in pairs} == {"clean", "blurred"}
    job, folder = start(*arguments, "--out", tmp_path), Path(tmp_path / "models" / "generator")
    while not list_steps(folder) and job.poll() is None:
        time.sleep(0.005)
    job.kill()
    job.finish(-signal.SIGKILL)
    assert "from step 100" in start(*arguments, "--out", tmp_path).finish()
    for item in ("model", "optimizer"):
        first, second = (
            ocp.StandardCheckpointer().restore(run / "models/generator/checkpoint_200" / item)
            for run in (tuned, tmp_path)
        )
        assert all(np.array_equal(first[name], second[name]) for name in first)
    assert list(crossvqa.records(tmp_path)) == pairs


def test_a_model_file_alone_prepares_for_it_and_run_says_that_it_tunes_nothing(
    cli, scenes, tiny_smolvlm_gin, tmp_path
):
    flags = [f"--source=a={scenes['clean']}", "--gin_file=models/vqag_smolvlm_256m.gin"]
    flags += tiny_smolvlm_gin()
    assert cli("prepare", *flags, "--data_dir", tmp_path)[0] == 0
    assert json.loads((tmp_path / "a/source.json").read_text())["featurizer"]["type"] == "smolvlm"
    _, output, _ = cli("run", *flags, "--out", tmp_path / "run", "--dry_run")
    assert "--recipe smolvlm or gemma3 tunes one" in output


def test_seqios_pipeline_gives_the_models_own_tokens(tuned):
    from crossvqa import tasks
    from crossvqa.tasks import location

    seqio = importlib.import_module("seqio")  # After `tasks`, which sets TensorFlow's environment.

    tasks.register_source("clean")
    task, data = (
        seqio.get_mixture_or_task("crossvqa_vqag_clean"),
        location.open_data(tuned / "data"),
    )
    with location.use_data(data):
        rows = list(task.get_dataset(None, "val", shuffle=False).as_numpy_iterator())
        vocabulary, texts = task.output_features["targets"].vocabulary, []
        for row in rows:
            texts.append(text := row["targets_pretokenized"].decode())
            assert row["targets"].tolist() == [*data.vocabulary.tokenizer.encode(text), 1]
            assert vocabulary.decode_tf(row["targets"]).numpy().decode() == text
        assert vocabulary.encode_tf(texts[0]).numpy().tolist() == vocabulary.encode(texts[0])


@pytest.mark.parametrize(
    ("model", "run", "rank"), [("smolvlm_256m", "tuned", None), ("gemma3_4b", "tuned_gemma3", 8)]
)
def test_train_tunes_a_vqa_model_that_diagnose_takes(start, request, model, run, rank, tmp_path):
    tuned, make_flags = map(request.getfixturevalue, (run, f"tiny_{model.split('_')[0]}_gin"))
    files = [f"--gin_file=models/vqa_{model}.gin", "--gin_file=runs/pretrain.gin"]
    macros = ["MIXTURE_OR_TASK_NAME=crossvqa_vqa_clean", f"MODEL_DIR={tmp_path}/vqa"]
    macros += ["TRAIN_STEPS=150", "BATCH_SIZE=16", "LEARNING_RATE=0.02", f"LORA_RANK={rank}"]
    flags = [*make_flags("VlmAnswererConfig"), *(f"--gin.{macro}" for macro in macros)]
    start("train", *files, *flags, f"--data_dir={tuned}/data").finish()
    run = shutil.copytree(tuned, tmp_path / "run")
    start("diagnose", run, "--model", tmp_path / "vqa").finish()
    result = json.loads((run / "results" / "vqa.json").read_text())
    assert result["real"]["clean"]["accuracy"]["value"] > 15


def test_the_study_has_its_row_on_any_run(start, tuned, undisturbed, tiny_smolvlm_gin, tmp_path):
    usual = shutil.copytree(undisturbed, tmp_path / "usual")
    start("study", "generator", tuned, "--gin.TRAIN_STEPS=100").finish()
    rows = ["--rows", "IC2QA", "smolvlm"]
    start("study", "generator", usual, *rows, *tiny_smolvlm_gin(), *SHORT).finish()
    for run, names in ((tuned, ["SmolVLM"]), (usual, ["IC2QA", "SmolVLM"])):
        found = json.loads((run / "studies/generator/results.json").read_text())["rows"]
        assert [row["name"] for row in found] == names
        assert found[-1]["figures"]["bleu_1"] > 0.3 < found[-1]["predicted"]["clean"]["bleu_1"]


@pytest.mark.parametrize("model", ["tiny_smolvlm", "tiny_gemma3"])
def test_a_flax_writer_replies_alike_on_one_device_on_eight_and_on_two_hosts(
    start, on_two_hosts, scenes, request, model, tmp_path
):
    def replies(name):
        files = (tmp_path / name / "replies").glob("*.jsonl")
        lines = (map(json.loads, file.read_text().splitlines()) for file in files)
        return [{key: reply[:3] for key, *reply in own} for own in lines]

    sources = [f"--source={name}={scenes[name]}" for name in ("clean", "blurred")]
    run = ["run", *sources, f"--writer=flax:{request.getfixturevalue(model)}", "--max_images=3"]
    run += ["--gin.Generation.max_turns=1", "--gin.Generation.calibration_questions=30"]
    halves = "--gin.Partitioning.num_partitions=2"
    start(*run, "--out", tmp_path / "one").finish()
    start(*run, halves, "--out", tmp_path / "eight", jax_num_cpu_devices=8).finish()
    for job in on_two_hosts(*run, halves, "--out", tmp_path / "pod"):
        job.finish()
    one = {key: reply for batch in replies("one") for key, reply in batch.items()}
    assert len(one) > 50 and len(replies("pod")) > len(replies("one"))
    for name in ("eight", "pod"):
        found = [pair for batch in replies(name) for pair in batch.items()]
        assert sorted(key for key, _ in found) == sorted(one)  # No two hosts ask the same.
        assert all(reply == pytest.approx(one[key], abs=1e-3) for key, reply in found)
