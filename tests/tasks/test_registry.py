import numpy as np
import pytest

import crossvqa.tasks
from crossvqa import InputError
from crossvqa.data.example import DEFAULT_LENGTHS
from crossvqa.data.prepared import DataDir
from crossvqa.tasks import datasets
from crossvqa.training.batches import Mixer
from crossvqa.training.saved_model import get_trained_lengths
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
    senseless = "crossvqa_choice_vqa2 crossvqa_vqa_cc12m crossvqa_polar_vcr crossvqa_referring"
    assert not set(senseless.split()) & set(names.split()) and len(names.split()) == 22 + 6


@pytest.mark.parametrize("kind", ["vqag", "tagger", "vqa"])
@pytest.mark.parametrize("suffix", ["", "_vqa2"])
def test_plain_seqio_reads_every_task_with_its_features(kind, suffix, data):
    dataset = crossvqa.tasks.join_features(read(f"crossvqa_{kind}{suffix}", "validation"), 3)
    examples = list(dataset.as_numpy_iterator())
    assert len(examples) >= 6
    for example in examples:
        source = data.open_source(example["image_source"].decode())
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


def registered(word):
    names = [*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()]
    return [name for name in names if word in name]


def test_a_source_has_the_tasks_for_what_it_holds():
    crossvqa.tasks.register_source("alt_text", holds="captions")
    crossvqa.tasks.register_source("alt_text")  # As the trainer does for each prepared source.
    crossvqa.tasks.register_mixture("alt_texts", ["alt_text", "coco"])
    assert registered("alt_text") == ["crossvqa_caption_alt_text", "crossvqa_caption_alt_texts"]
    with pytest.raises(ValueError, match="No Task or Mixture"):
        seqio.get_mixture_or_task("crossvqa_vqa_alt_text")
    crossvqa.tasks.register_source("alt_text", holds="questions")
    assert seqio.get_mixture_or_task("crossvqa_vqa_alt_text")
    crossvqa.tasks.register_mixture("alt_texts", ["alt_text", "vqa2"])
    assert "crossvqa_caption_alt_texts" not in registered("alt_texts")
    assert len(seqio.get_mixture_or_task("crossvqa_vqa_alt_texts").tasks) == 2


def test_a_command_may_name_any_kind_of_task_of_its_sources_and_mixtures(data):
    crossvqa.tasks.register_mixture("both", ["vqa2", "vizwiz"])
    alone = TaskReader.open(data, "crossvqa_caption_vqa2", None)
    mixed = TaskReader.open(data, "crossvqa_caption_both", None)
    assert [task.name for task in alone.tasks] == ["crossvqa_caption_vqa2"]
    assert {t.name for t in mixed.tasks} == {"crossvqa_caption_vqa2", "crossvqa_caption_vizwiz"}
    assert not registered("caption_vqa2") and not registered("caption_both")
    with pytest.raises(InputError, match="the nearest are crossvqa_vqa_vqa2"):
        TaskReader.open(data, "crossvqa_vqa_vqa22", None)


def test_a_model_that_names_no_lengths_was_trained_with_the_tasks_own():
    assert get_trained_lengths({"training": {"feature_lengths": None}}) == DEFAULT_LENGTHS


@pytest.mark.parametrize("rates", [{"vqa2": 1, "vizwiz": 9}, [("vqa2", 0.1), ("vizwiz", 0.9)]])
def test_seqio_and_the_trainer_draw_at_a_mixtures_rates(rates, data):
    crossvqa.tasks.register_mixture("rated", rates)
    drawn = seqio.get_mixture_or_task("crossvqa_vqa_rated").get_dataset(LENGTHS, seed=0).take(1000)
    share = np.mean([example["image_source"] == b"vqa2" for example in drawn.as_numpy_iterator()])
    assert share == pytest.approx(0.1, abs=0.03)
    _, [tasks] = TaskReader.open(data, "crossvqa_vqa_rated", None).read("train")
    rows = Mixer(tasks, 1000, 0, 0.25).draw_batch(0)["row"]
    assert np.isin(rows, tasks[0].columns["row"]).mean() == pytest.approx(0.9, abs=0.002)


@pytest.mark.parametrize(
    "sources", ["vqa2", [], ["vqa2", ("vizwiz", 1)], {"vqa2": 0}, {"vqa2": "9"}, {"vqa2": np.nan}]
)
def test_rates_that_make_no_sense_are_refused(sources):
    with pytest.raises(InputError, match="rate"):
        crossvqa.tasks.register_mixture("rated", sources)


def test_a_mixture_made_in_plain_seqio_keeps_what_finds_the_images():
    mixture = seqio.Mixture("mine", [("crossvqa_vqa_vqa2", 1), ("crossvqa_vqa_vizwiz", 1)])
    example = next(crossvqa.tasks.join_features(mixture.get_dataset(LENGTHS)).as_numpy_iterator())
    assert example["has_image"] and example["id"].decode()


@pytest.mark.parametrize("kind", ["vqag", "tagger", "vqa"])
def test_the_trainers_shortcut_reads_what_seqio_does(kind, data, monkeypatch):
    reader = TaskReader.open(data, f"crossvqa_{kind}_vizwiz", {"targets": 6})
    assert datasets.read_plain_records(reader.tasks[0], "train")
    _, [[direct]] = reader.read("train")
    monkeypatch.setattr(datasets, "read_plain_records", lambda *_: None)
    _, [[piped]] = reader.read("train")
    assert direct.columns.keys() == piped.columns.keys()
    for name, column in piped.columns.items():
        assert direct.columns[name].dtype == column.dtype
        assert direct.columns[name].tolist() == column.tolist()
