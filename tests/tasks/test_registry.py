import numpy as np
import pytest

import crossvqa.tasks
from crossvqa import InputError
from crossvqa.data.prepared import DataDir
from crossvqa.tasks import registry
from crossvqa.training.task_data import TaskReader

# isort: split
import seqio

LENGTHS = {"inputs": 32, "targets": 48}


@pytest.fixture(autouse=True)
def data(data_dir, monkeypatch):
    monkeypatch.setenv("CROSSVQA_DATA_DIR", str(data_dir))
    return DataDir(data_dir)


def read(name, split="train"):
    provider = seqio.get_mixture_or_task(name)
    return provider.get_dataset(LENGTHS, split, shuffle=False, num_epochs=1)


def test_importing_reads_nothing_and_turns_the_probes_off(python, tmp_path):
    script = """
import os, sys
del os.environ["NO_GCE_CHECK"]
folder, touched = os.environ["CROSSVQA_DATA_DIR"], []
sys.addaudithook(lambda event, args: folder in str(args[:1]) and touched.append(event))
import crossvqa.tasks, seqio
print(touched, os.environ["NO_GCE_CHECK"])
print(*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names())
"""
    done = python("-c", script, CROSSVQA_DATA_DIR=tmp_path / "nowhere")
    first, names = done.stdout.splitlines()
    assert first == "[] true"
    expected = "crossvqa_vqag_vqa2 crossvqa_vqag_vizwiz crossvqa_vqag crossvqa_vqa_vqa2"
    assert set(expected.split()) <= set(names.split())


@pytest.mark.parametrize("kind", ["vqag", "tagger", "vqa"])
@pytest.mark.parametrize("suffix", ["", "_vqa2"])
def test_plain_seqio_reads_every_task_with_its_features(kind, suffix, data):
    dataset = crossvqa.tasks.join_features(read(f"crossvqa_{kind}{suffix}", "validation"), 3)
    examples = list(dataset.as_numpy_iterator())
    assert len(examples) >= 6
    for example in examples:
        source = data.source(example["image_source"].decode())
        shard = np.load(source.store.folder / "shard-000000.npy")
        stored = source.store.layout.unpack(shard)["regions"]
        np.testing.assert_array_equal(
            example["regions"], stored[source.row(example["image_id"].decode()), :3]
        )


def test_a_question_without_an_image_or_an_answer_still_teaches_the_style():
    task = seqio.get_mixture_or_task("crossvqa_vqag_vizwiz")
    decode = task.output_features["targets"].vocabulary.decode
    alone = [e for e in read(task.name).as_numpy_iterator() if e["row"] == -1]
    assert [(decode(e["inputs"]), decode(e["targets"])) for e in alone] == [
        ("what is<sep> object<sep> t shirt<sep> t shirt", "what is this?<sep> t shirt"),
        ("read this<sep> <sep> <sep>", "read this label for me.<sep>"),
    ]
    assert all(e["row"] >= 0 for e in read("crossvqa_vqa_vizwiz").as_numpy_iterator())


def test_generation_encodes_text_as_training_does(data):
    for example in read("crossvqa_vqag_vqa2").take(10).as_numpy_iterator():
        [tokens] = data.vocabulary.encode([example["inputs_pretokenized"].decode()], 32)
        assert np.trim_zeros(tokens).tolist() == example["inputs"].tolist()


def test_shuffled_shards_hold_each_example_once():
    task = seqio.get_mixture_or_task("crossvqa_vqa_vqa2")
    shards = [task.get_dataset(LENGTHS, shard_info=seqio.ShardInfo(i, 3)) for i in range(3)]
    ids = [example["id"] for shard in shards for example in shard.as_numpy_iterator()]
    assert len(ids) == len(set(ids)) == task.num_input_examples("train") == 96


def test_the_converter_keeps_the_images():
    converter = crossvqa.tasks.ImageFeatureConverter(num_regions=4)
    dataset = seqio.get_dataset("crossvqa_vqag", LENGTHS, converter, shuffle=True, seed=0)
    batch = next(dataset.batch(5).as_numpy_iterator())
    assert batch["regions"].shape[:2] == (5, 4)
    assert batch["encoder_input_tokens"].shape == (5, 32)
    np.testing.assert_array_equal(
        batch["decoder_input_tokens"][:, 1:], batch["decoder_target_tokens"][:, :-1]
    )


def test_a_users_source_is_one_call_and_its_absence_is_explained():
    crossvqa.tasks.register_source("shop")
    crossvqa.tasks.register_source("shop")
    with pytest.raises(InputError, match="holds no source 'shop'"):
        read("crossvqa_vqag_shop")


@pytest.mark.parametrize("kind", ["vqag", "tagger", "vqa"])
def test_the_trainers_shortcut_reads_what_seqio_does(kind, data, monkeypatch):
    reader = TaskReader.open(data, f"crossvqa_{kind}_vizwiz", {"targets": 6})
    assert registry.plain_records(reader.tasks[0], "train")
    _, [[direct]] = reader.read("train")
    monkeypatch.setattr(registry, "plain_records", lambda *_: None)
    _, [[piped]] = reader.read("train")
    assert direct.columns.keys() == piped.columns.keys()
    for name, column in piped.columns.items():
        assert direct.columns[name].dtype == column.dtype
        assert direct.columns[name].tolist() == column.tolist()
