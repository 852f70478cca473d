"""A finished run writes splits for new images."""

import shutil

import pytest

import crossvqa
from crossvqa import InputError

ONE = ["Partitioning.num_devices = 1"]


def pairs(folder, source):
    records = (r for r in crossvqa.records(folder) if r["image_source"] == source)
    return [(r["style"], r["image_id"], r["question"], r["answers"]) for r in records]


def test_two_shards_write_what_the_run_did_for_the_same_images(undisturbed, cli, tmp_path):
    arguments = ["generate", undisturbed, f"--source=new={undisturbed}/scenes/night"]
    arguments += ["--out", tmp_path, "--num_shards=2", f"--gin_bindings={ONE[0]}"]
    assert "await the other shards" in cli(*arguments, "--shard_id=1")[1]
    assert "i_new_qa_blurred" in cli(*arguments, "--shard_id=0")[1]
    assert pairs(tmp_path, "new") == pairs(undisturbed, "night") != []


def test_images_that_the_run_trained_on_are_left_out(undisturbed, tmp_path):
    with pytest.raises(InputError, match="no image that the run did not train on"):
        crossvqa.generate(undisturbed, {"new": undisturbed / "scenes/clean/train"}, tmp_path)


def always_red(images, questions):
    return ["red"] * len(images)


def test_a_checker_takes_the_place_of_the_word_lists(undisturbed, tmp_path):
    sources = {"new": undisturbed / "scenes/night"}
    options = dict(checker=always_red, max_images=6, gin_bindings=ONE)
    found = crossvqa.generate(undisturbed, sources, tmp_path, **options)
    split = found["splits"]["i_new_qa_clean"]
    assert "unsupported" not in split["rejected"] and split["rejected"]["doubted"] > 0
    assert {answers[0] for *_, answers in pairs(tmp_path, "new")} == {"red"}
    assert (
        not split["check"]["calibration"]["reached"] and "cannot reach 90%" in found["warnings"][0]
    )


def test_generate_refuses_a_run_whose_training_images_are_no_longer_known(old_run, tmp_path):
    shutil.rmtree(old_run.run / "data" / "clean")
    with pytest.raises(crossvqa.InputError, match="lacks clean, so images that the run trained on"):
        crossvqa.generate(old_run.run, {"new": old_run.run / "scenes" / "clean"}, tmp_path / "more")
