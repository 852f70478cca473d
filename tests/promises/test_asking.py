"""Questions about one image, from Python; and a filter model."""

import pytest
from PIL import Image

import crossvqa
from crossvqa import InputError

ONE = ["Partitioning.num_devices = 1"]


@pytest.fixture(scope="module")
def asker(demo_run):
    return crossvqa.Asker(demo_run[0], gin_bindings=ONE)


def test_without_controls_it_asks_as_the_run_did(asker, demo_run):
    records = list(crossvqa.records(demo_run[0], split="i_night_qa_blurred"))
    file = records[0]["image_path"]
    expected = [(r["question"], r["answers"]) for r in records if r["image_path"] == file]
    assert [(p["question"], p["answers"]) for p in asker.ask(file, style="blurred")] == expected


def test_each_control_can_be_set(asker, image, tmp_path):
    red_square = Image.open(image(tmp_path / "a.png"))
    [pair] = asker.ask(red_square, prefix="What color", count=1)
    assert pair["question"].startswith("What color") and pair["answers"] == ["red"]
    assert asker.ask(red_square, answer="Three", count=1)[0]["answers"] == ["3"]
    assert {p["answers"][0] for p in asker.ask(red_square, category="spatial")} <= {"left", "right"}
    assert asker.ask(red_square, category="count", count=1)[0]["question"].startswith("How many")


def test_bad_input_is_named(asker, tmp_path):
    with pytest.raises(InputError, match="unknown style 'night'; there are clean, blurred"):
        asker.ask(tmp_path / "a.png", style="night")
    with pytest.raises(InputError, match=r"a\.png: No such file"):
        asker.ask(tmp_path / "a.png")


def test_a_filter_model_keeps_only_what_it_agrees_with(cli, demo_run, tmp_path, monkeypatch):
    (tmp_path / "parrot.py").write_text("def answer(images, qs): return ['Red.' for _ in qs]")
    monkeypatch.syspath_prepend(tmp_path)
    status, output, _ = cli(
        *("generate", demo_run[0], f"--source=new={demo_run[0]}/scenes/night"),
        *("--out", tmp_path / "out", "--filter_model=py:parrot:answer"),
        *(f"--gin_bindings={ONE[0]}", "--gin.Generation.max_images=12"),
    )
    assert status == 0 and "can hide an image shift" in output
    assert {r["answers"][0] for r in crossvqa.records(tmp_path / "out")} == {"red"}
