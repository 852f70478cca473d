"""A command replaces only files that it wrote, and no result takes another's place."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import crossvqa
from crossvqa import InputError
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import paths, storage

pytestmark = pytest.mark.slow

SPLIT = "i_night_qa_clean"


def guess(images, questions):
    return ["red"] * len(images)


def predictions(run, file, answer):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({record["id"]: answer for record in crossvqa.records(run)}))
    return file


def test_a_report_keeps_the_users_files_and_drops_its_own_old_ones(old_run):
    crossvqa.write_report(old_run.run)
    (notes := old_run.run / "report" / "notes.txt").write_text("mine")
    assert list(notes.parent.glob("model_answer_*"))
    (old_run.run / "results" / "answer.json").unlink()
    crossvqa.write_report(old_run.run)
    assert notes.read_text() == "mine" and not list(notes.parent.glob("model_answer_*"))


def test_a_page_of_the_users_own_is_not_replaced(old_run):
    (page := old_run.run / "report.html").write_text("<title>Mine</title>")
    with pytest.raises(InputError, match=r"holds report\.html, which crossvqa did not write"):
        crossvqa.write_report(old_run.run)
    assert "Mine" in page.read_text()


def test_a_second_export_keeps_the_users_files(old_run, tmp_path):
    crossvqa.export_splits(old_run.run, "vizwiz", out := tmp_path / "out")
    own = [out / SPLIT / name for name in ("notes.txt", "val/more.png", "predictions/mine.json")]
    for file in own:
        file.write_text("mine")
    before = len(list(out.glob(f"{SPLIT}/val/*")))
    crossvqa.export_splits(old_run.run, "vizwiz", out, validated=True)
    assert [file.read_text() for file in own] == ["mine"] * 3
    kept = len(json.loads((out / SPLIT / "val.json").read_text()))
    assert len(list(out.glob(f"{SPLIT}/val/*"))) == kept + 1 < before


def test_two_exports_at_once_do_not_share_a_folder(old_run, tmp_path):
    with storage.lock(paths.as_path(out := tmp_path / "out")), ThreadPoolExecutor() as pool:
        error = pool.submit(crossvqa.export_splits, old_run.run, "vqa", out).exception()
    assert "another crossvqa job is writing here" in str(error) and not list(out.glob("i_*"))


def test_a_split_that_is_written_again_or_withdrawn_keeps_them_too(old_run):
    own = [old_run.run / "splits" / SPLIT / version / "notes.txt" for version in ("1.0.0", "1.1.0")]
    for file in own:
        file.write_text("mine")
    crossvqa.demo(old_run.run, gin_bindings=old_run.settings)
    shutil.rmtree(old_run.run / "review")
    crossvqa.review_splits(old_run.run, serve=False)
    assert own[0].exists() and list(own[1].parent.iterdir()) == [own[1]]


def test_two_files_of_one_name_give_two_results(old_run, tmp_path):
    def diagnose(folder, answer, **more):
        file = predictions(old_run.run, tmp_path / folder / "answers.json", answer)
        return crossvqa.diagnose(old_run.run, predictions=file, home="clean", **more)["name"]

    given = [("a", "yes"), ("b", "no"), ("b", "red"), ("c", "yes")]
    assert [diagnose(*one) for one in given] == ["answers", "b_answers", "b_answers", "answers"]
    with pytest.raises(InputError, match="classifier is already the result of classifier"):
        diagnose("d", "blue", name="classifier")
    stored = FinishedRun(old_run.run).read_results()
    answers = [set(stored[name]["predictions"].values()) for name in ("answers", "b_answers")]
    assert answers == [{"yes"}, {"red"}]


def test_a_sample_does_not_replace_a_larger_result(old_run, caplog):
    def stored_after(max_images):
        crossvqa.diagnose(old_run.run, model=guess, home="clean", name="m", max_images=max_images)
        return FinishedRun(old_run.run).read_results()["m"]["max_images"]

    assert [stored_after(n) for n in (2, 3, 2, None, 3)] == [2, 3, 3, None, None]
    assert "Not stored, since m has a result on more images" in caplog.text


def test_a_moved_run_names_none_of_its_old_places(demo_run, run):
    old = str(demo_run[0]).encode()
    assert [f for f in run.rglob("*.json*") if old in f.read_bytes()] == []
    real = FinishedRun(run).question_set.real["clean"]
    assert all(item.query.image_path.startswith(f"{run}/scenes/") for item in real)


def test_images_are_found_by_their_bytes_after_moving_with_a_run(old_run):
    result = crossvqa.diagnose(old_run.run, model=guess, home="clean", name="m")
    assert result["real"]["clean"]["questions"] > 0 and not result["failures"]
    for file in (old_run.run / "scenes" / "clean" / "val").iterdir():
        file.write_bytes(b"other")
    image = FinishedRun(old_run.run).question_set.real["clean"][0].query.image_path
    if old_run.format == 1:  # Its paths are absolute, so only the bytes tie them to this folder.
        assert not image.startswith(str(old_run.run))
    else:
        assert image.startswith(str(old_run.run))


@pytest.mark.parametrize(
    "name",
    [f"splits/{SPLIT}/1.0.0/records.jsonl", "data/clean/val.jsonl", "data/clean/pictures.jsonl"],
)
@pytest.mark.parametrize("tail", [b"", b'{"id": "i_', b"[" * 100_000, b"{}\n"])
def test_a_cut_or_damaged_record_file_is_named(cli, run, name, tail):
    *whole, _ = (run / name).read_bytes().splitlines(keepends=True)
    (run / name).write_bytes(b"".join(whole) + tail)
    status, _, error = cli("report", run)
    assert status == 2 and name in error
