"""Two real processes on loopback, with two devices each, do what one does."""

import json
import shutil
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import crossvqa
from crossvqa.data.prepared import DataDir
from crossvqa.runtime.paths import Path
from crossvqa.training.checkpoints import list_steps


@pytest.fixture(scope="module")
def pod_run(on_two_hosts, demo, tmp_path_factory):
    """Shards of images do not divide between the hosts, and `night` fills only one."""
    run = tmp_path_factory.mktemp("pod")
    lead, other = (job.finish() for job in on_two_hosts(*demo, "--out", run))
    assert "i_night_qa_blurred" in lead and "i_night_qa_blurred" not in other
    return run


def losses(model_dir):
    events = EventAccumulator(str(model_dir / "train")).Reload()
    return {event.step: event.value for event in events.Scalars("loss")}


def test_the_demos_early_losses_match_one_process(pod_run, undisturbed):
    for model in ("generator", "tagger", "classifier", "question_only"):
        two, one = (losses(run / "models" / model)[50] for run in (pod_run, undisturbed))
        print(model, two, one)
        assert two == pytest.approx(one, rel=1e-3)


def test_every_image_and_question_appears_once(pod_run, undisturbed):
    ids = [record["id"] for record in crossvqa.records(pod_run)]
    assert len(set(ids)) == len(ids) > 0.9 * len(list(crossvqa.records(undisturbed)))
    shards = [file.relative_to(undisturbed) for file in undisturbed.glob("data/*/features/*/*")]
    assert len(shards) == len(list(pod_run.glob("data/*/features/*/*"))) > 6
    for shard in shards:
        assert (pod_run / shard).read_bytes() == (undisturbed / shard).read_bytes()
    results = json.loads((pod_run / "results" / "classifier.json").read_text())
    assert sorted(ids) == sorted(name for name in results["predictions"] if not {*"/."} & {*name})


def test_a_job_moves_from_two_hosts_to_one_and_back(start, on_two_hosts, undisturbed, tmp_path):
    def train(folder, *settings):
        macros = ["MIXTURE_OR_TASK_NAME=crossvqa_tagger_clean", f"MODEL_DIR={folder}", *settings]
        macros += ["TRAIN_STEPS=400", "EVAL_PERIOD=100", "Training.patience=None"]
        files = ["--gin_file=models/tagger_tiny.gin", "--gin_file=runs/pretrain.gin"]
        return ["train", *files, f"--data_dir={undisturbed}/data", *(f"--gin.{m}" for m in macros)]

    moved, still = Path(tmp_path / "moved"), Path(tmp_path / "still")
    start(*train(still)).finish()
    sharded = ["Partitioning.num_partitions=2", "Partitioning.fully_sharded=True"]
    lead, other = on_two_hosts(*train(moved, *sharded))
    while "Step 100" not in lead.output and lead.poll() is None:
        time.sleep(0.01)
    other.terminate()  # The lead must hear of it too.
    other.finish(143)
    assert f"goes on from step {(stopped := list_steps(moved)[-1])}" in lead.finish(143)

    assert f"from step {stopped}" in start(*train(moved)).finish()
    shutil.rmtree(moved / "checkpoint_400")
    lead, other = on_two_hosts(*train(moved, "Partitioning.store_memory_gb=0"))
    assert "from step 300" in lead.finish()
    other.finish()
    for step in (100, 300, 400):
        assert losses(moved)[step] == pytest.approx(losses(still)[step], rel=1e-3)


def test_bad_input_stops_both_hosts(on_two_hosts, tmp_path):
    (tmp_path / "a.jpg").write_text("")
    arguments = ["prepare", "--recipe=demo", f"--source=a={tmp_path}", f"--data_dir={tmp_path}/d"]
    for job in on_two_hosts(*arguments):
        assert "none of its images can be read" in job.finish(2)


def test_three_hosts_prepare_a_source_of_one_shard(on_hosts, scenes, tiny_owlvit, tmp_path):
    """Only the first runs the featurizer, which needs JAX's back end."""
    settings = [f"model={tiny_owlvit}", "global_model=None", "image_size=32"]
    arguments = ["--recipe=small", f"--source=a={scenes['clean']}", f"--data_dir={tmp_path}"]
    for job in on_hosts(3, "prepare", *arguments, *(f"--gin.OwlVit.{one}" for one in settings)):
        job.finish()
    source = DataDir(Path(tmp_path)).open_source("a")
    assert source.store.num_shards == 1 and len(source.images) == len(source.labels) == 30


def test_only_the_lead_asks_a_chat_writer(on_two_hosts, scenes, tmp_path, monkeypatch):
    (tmp_path / "chatty.py").write_text(
        "import os\n"
        "def reply(images, prompts):\n"
        "    open(f'{os.path.dirname(__file__)}/{os.getpid()}.asked', 'w').close()\n"
        """    pair = '{"question": "Is the circle red?", "answer": "yes"}'\n"""
        "    return [pair if prompt.startswith('Write') else 'yes' for prompt in prompts]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    sources = [f"--source={name}={scenes[name]}" for name in ("clean", "blurred")]
    options = ["--writer=py:chatty:reply", "--max_images=3", "--out", tmp_path / "run"]
    lead, _ = (job.finish() for job in on_two_hosts("run", *sources, *options))
    assert "The checker cannot reach 90% on clean" in lead
    assert len(list(tmp_path.glob("*.asked"))) == 1
