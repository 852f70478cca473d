"""What crossvqa and `datasets` write, each of them reads."""

import json
import shutil
import struct
from pathlib import Path

import datasets
import pytest

import crossvqa
from crossvqa import InputError
from crossvqa.data.image_files import read_image
from crossvqa.data.sources import read_source
from crossvqa.runtime import paths

SPLIT = "i_night_qa_clean"

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cache")]


def guess(images, questions):
    return ["red"] * len(images)


class Writer:
    def write(self, images, style):
        for image in images:
            yield crossvqa.Candidate(image, f"What is in {image.id} for {style.name}?", ["red"])


def contents(folder):
    examples = read_source([paths.as_path(folder)])
    assert "train" not in {example.part for example in examples}
    return sorted((read_image(e.image_path), e.question, sorted({*e.answers})) for e in examples)


def test_a_generated_split_is_never_training_data(old_run, tmp_path):
    split = old_run.run / "splits" / SPLIT
    shutil.copytree(split, tmp_path / "mine" / "copy")
    assert contents(split) == contents(tmp_path / "mine") == contents(split / "1.0.0/records.jsonl")
    assert len(contents(old_run.run)) == len(old_run.records)
    counts = crossvqa.prepare({"gen": split}, old_run.run / "data", recipe="demo")
    assert counts["gen"]["questions"] == len(contents(split))
    assert (old_run.run / "data" / "gen" / "train.jsonl").read_text() == ""


def test_a_tfrecord_file_cut_between_records_is_named(old_run):
    (folder := old_run.run / "splits" / SPLIT / "1.0.0").joinpath("split.json").unlink()
    [shard] = folder.glob("*.tfrecord-*")
    shard.write_bytes(shard.read_bytes()[: 16 + struct.unpack_from("<Q", shard.read_bytes())[0]])
    with pytest.raises(InputError, match=f"{shard.name}: has 1 of its"):
        crossvqa.inspect(folder)


@pytest.mark.parametrize("layout", ["vqa", "vizwiz", "parquet", "lmms-eval"])
def test_an_export_reads_back_and_is_scored(old_run, layout, tmp_path):
    crossvqa.export_splits(old_run.run, layout, out := tmp_path / "out")
    assert contents(out) == contents(old_run.run)
    assert contents(out / SPLIT) == contents(old_run.run / "splits" / SPLIT)
    answers = {r["id"]: r["answers"][0] if n % 2 else "x" for n, r in enumerate(old_run.records)}
    (file := tmp_path / "p.json").write_text(json.dumps(answers))
    expected = 100 * (len(answers) // 2) / len(answers)
    assert crossvqa.score(out, file)["accuracy"] == pytest.approx(expected)


def test_pairs_to_train_on_read_back(old_run, tmp_path, caplog):
    folder = Path(crossvqa.export_splits(old_run.run, "train", tmp_path / "out")["train"])
    (folder / "notes.md").write_text("mine")
    crossvqa.export_splits(old_run.run, "train", tmp_path / "out")
    lines = [
        json.loads(line) for f in folder.glob("*.jsonl") for line in f.read_text().splitlines()
    ]
    read = {r["id"]: (r["image_path"], r["answers"]) for r in crossvqa.records(tmp_path / "out")}
    assert read == {
        line["id"]: (str(folder / line["images"][0]), line["answers"]) for line in lines
    }
    assert (folder / "notes.md").exists() and "Did not use" not in caplog.text


def test_the_card_keeps_what_the_user_wrote_in_it(old_run, tmp_path):
    def exported_after(old, new, **options):
        card.write_text(card.read_text().replace(old, new))
        crossvqa.export_splits(old_run.run, "parquet", card.parent, **options)
        return card.read_text()

    crossvqa.export_splits(old_run.run, "parquet", (card := tmp_path / "out" / "README.md").parent)
    text = exported_after("license: unknown", "license: cc-by-4.0", validated=True)
    assert "license: cc-by-4.0" in text and "the validated version" in text
    assert "# My title" in exported_after("# Test splits", "# My title")
    assert "the raw version" in card.with_name("README.crossvqa.md").read_text()


def test_a_parquet_dataset_goes_through_run_diagnose_and_export(scenes, tmp_path, cache):
    sources = {}
    for name in ("clean", "blurred"):
        for part, file in (("train", "train"), ("val", "validation")):
            rows = [
                {"image": {"bytes": Path(r["image_path"]).read_bytes()}}
                | {"question": r["question"], "answers": r["answers"]}
                for r in crossvqa.records(scenes[name], split=part)
                if r["question"]
            ]
            table = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
            table.to_parquet(tmp_path / name / "data" / f"{file}-00000-of-00001.parquet")
        sources[name] = tmp_path / name
    crossvqa.run(sources, run := tmp_path / "run", writer=Writer(), filters=[], recipe="demo")
    shutil.rmtree(cache)
    result = crossvqa.diagnose(run, model=guess, home="clean")
    assert result["real"]["blurred"]["questions"] == len(rows) and not result["failures"]
    assert {split["accuracy"]["value"] for split in result["splits"].values()} == {100}
    crossvqa.export_splits(run, "parquet", out := tmp_path / "out")
    assert datasets.get_dataset_config_names(str(out)) == list(result["splits"])
    loaded = datasets.load_dataset(str(out), "i_blurred_qa_clean", cache_dir=tmp_path / "hf")
    assert set(loaded["test"]["image_source"]) == {"blurred"} and len(loaded["test"]) == 6
    assert loaded["test"][0]["image"].size == table[0]["image"].size


def test_a_runs_diagnosis_counts_what_it_leaves_out(scenes, tmp_path):
    source = shutil.copytree(scenes["clean"], tmp_path / "clean")
    (source / "val" / "00000.png").unlink()
    (source / "val" / "00001.png").write_text("broken")
    crossvqa.run({"clean": source}, run := tmp_path / "run", writer=Writer(), filters=[])
    result = crossvqa.diagnose(run, model=guess, home="clean", max_images=3)
    counts = result["left_out"]["clean"]
    assert counts.keys() == {"train_part", "missing_image", "unreadable_image", "not_sampled"}
    total = sum(bool(record["question"]) for record in crossvqa.records(source))
    assert sum(counts.values()) + result["real"]["clean"]["questions"] == total
    assert f"{counts['missing_image']} whose image is missing" in str(result["warnings"])


def test_the_folder_that_generate_wrote_is_taken_as_a_run(old_run, tmp_path):
    def generate(name):
        crossvqa.generate(old_run.run, {name: old_run.run / "scenes" / name}, out)
        return crossvqa.diagnose(out, model="classifier")

    out, before = tmp_path / "more", crossvqa.diagnose(old_run.run, model="classifier")
    alone = generate("blurred")
    assert alone["findings"][0].startswith("Questions in other styles than that of clean cost")
    assert "without the images of clean" in Path(crossvqa.write_report(out)).read_text()
    result = generate("clean")
    assert result["shift"]["image"] and len(result["splits"]) == 4
    for name in ("clean", "blurred"):
        assert result["real"][name]["accuracy"] == before["real"][name]["accuracy"]
    crossvqa.review_splits(out, export=tmp_path / "sample.csv")
    key = next(iter(crossvqa.records(out)))["id"]
    (file := tmp_path / "v.csv").write_text(
        f"id,reviewer,relevant,correct,answer\n{key},a,yes,yes,"
    )
    assert crossvqa.review_splits(out, verdicts=file)["reviewers"] == 1
    assert 'id="s-model_classifier"' in Path(crossvqa.write_report(out)).read_text()
    assert len(crossvqa.export_splits(out, "parquet", tmp_path / "a", validated=True)) == 1

    shutil.rmtree(out / "data")  # As format 1 left it, with the splits alone.
    assert len(crossvqa.diagnose(out, model=guess, home="clean")["splits"]) == 4
    assert len(crossvqa.export_splits(out, "vqa", tmp_path / "b")) == 4
    assert Path(crossvqa.write_report(out)).exists()
    with pytest.raises(InputError, match="the run that wrote it is not known"):
        crossvqa.diagnose(out, model="classifier")
