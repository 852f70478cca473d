"""From img2dataset's output, through pre-training, to a generator of questions."""

import json
import shutil
import tarfile

import pytest

import crossvqa
from crossvqa.data.image_files import read_image
from crossvqa.data.sources import read_source
from crossvqa.runtime.paths import Path

pytestmark = pytest.mark.slow


@pytest.fixture
def layouts(scenes, tmp_path):
    """The same two shards in img2dataset's layouts `files` and `webdataset`."""
    files, tars = Path(tmp_path / "files"), Path(tmp_path / "webdataset")
    tars.mkdir()
    for number, source in enumerate(sorted((scenes["blurred"] / "train").iterdir())):
        (shard := files / f"{number // 12:05}").mkdir(parents=True, exist_ok=True)
        key = shard / f"{shard.name}{number % 12:04}"
        shutil.copy(source, f"{key}.png")
        Path(f"{key}.txt").write_text(f"A drawing of\nshapes, number {number}" if number else " ")
        Path(f"{key}.json").write_text(json.dumps({"key": key.name, "status": "success"}))
    for shard in sorted(files.iterdir()):
        with tarfile.open(tars / f"{shard.name}.tar", "w") as archive:
            for file in sorted(shard.iterdir()):
                archive.add(file, file.name)
        for folder in (files, tars):
            (folder / f"{shard.name}_stats.json").write_text('{"successes": 12}')
            (folder / f"{shard.name}.parquet").write_bytes(b"PAR1")
    return files, tars


def captions(folder):
    return {e.caption: read_image(e.image_path) for e in read_source([folder]) if e.caption}


def test_both_layouts_read_alike_and_a_cut_archive_keeps_its_start(layouts, caplog):
    files, tars = layouts
    whole = captions(files)
    assert captions(tars) == whole and len(whole) == 23
    assert whole["A drawing of shapes, number 13"] == (files / "00001/000010001.png").read_bytes()
    content = (tars / "00001.tar").read_bytes()
    with tarfile.open(tars / "00001.tar") as archive:
        cut = archive.getmember("000010005.png").offset_data + 10
    (tars / "00001.tar").write_bytes(content[:cut])
    kept = captions(tars)
    assert len(kept) == 11 + 5 and kept.items() <= whole.items()
    assert "00001.tar: cut off or damaged" in caplog.text


def test_fine_tuning_goes_on_from_captions(layouts, scenes, tmp_path):
    data = tmp_path / "data"
    crossvqa.prepare({"cc12m": layouts[1], "vqa2": scenes["clean"]}, data, recipe="demo")

    def job(command, run_file, task, *bindings):
        files = ["models/vqag_tiny.gin", f"runs/{run_file}.gin"]
        common = [f"MIXTURE_OR_TASK_NAME = 'crossvqa_{task}'", "Partitioning.num_devices = 1"]
        common += ["GeneratorConfig.num_layers = 1"]
        return command(files, [*common, "BATCH_SIZE = 8", *bindings], data_dir=data)

    def first_caption(model):
        settings = [f"CHECKPOINT_PATH = '{model}'", f"INFER_OUTPUT_DIR = '{model}/out'"]
        [file] = job(crossvqa.infer, "infer", "caption_cc12m", *settings, "SPLIT = 'train'")
        return json.loads(Path(file).read_text().splitlines()[0])["prediction"]

    first, second = tmp_path / "captions", tmp_path / "questions"
    settings = [f"MODEL_DIR = '{first}'", "TRAIN_STEPS = 80", "LEARNING_RATE = 3e-3"]
    job(crossvqa.train, "captions", "caption_cc12m", *settings)
    settings = [f"MODEL_DIR = '{second}'", f"INITIAL_CHECKPOINT_PATH = '{first}'"]
    job(crossvqa.train, "finetune", "vqag_vqa2", *settings, "TRAIN_STEPS = 1")
    assert first_caption(second).startswith("a drawing of shapes")
    assert json.loads((second / "model.json").read_text())["sources"] == ["cc12m", "vqa2"]
