import json

import pytest

from crossvqa import cloud, storage


def test_help_and_score_load_neither_jax_nor_tensorflow(python, tmp_path):
    (tmp_path / "q.csv").write_text("id,question,answer\n1,Q?,yes")
    (tmp_path / "p.json").write_text('[{"question_id": 1, "answer": "Yes"}]')
    for arguments in (["--help"], ["score", "q.csv", "p.json"]):
        done = python("-X", "importtime", "-m", "crossvqa", *arguments, cwd=tmp_path)
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert "crossvqa.cli.main" in imported
        assert not imported & {"jax", "tensorflow", "seqio", "gin"}
    assert "Accuracy 100.00 on 1 questions" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "absent"], "no such file or folder"),
        (["inspect", "gs://bucket/data"], "only local paths"),
        (["train"], "no gin file sets up TrainJob"),
        (["train", "--gin_file=absent.gin"], "absent.gin"),
        (["run", "--source=a=.", "--out=r", "--recipe=huge"], "unknown recipe 'huge'"),
    ],
)
def test_bad_input_exits_2_with_its_cause(cli, arguments, message):
    status, output, errors = cli(*arguments)
    assert (status, output) == (2, "")
    assert message in errors


def test_inspect_lists_unreadable_pictures(cli, picture, tmp_path):
    picture(tmp_path / "a.png")
    (tmp_path / "b.png").write_text("")
    assert "b.png: not a picture" in cli("inspect", tmp_path)[1]
    counts = json.loads(cli("inspect", tmp_path, "--json")[1])["splits"]["test"]
    assert (counts["images"], counts["unreadable_images"]) == (1, 1)


def test_cloud_probes_stay_on_only_for_a_cloud_path():
    local, by_flag, by_variable = {}, {}, {"CROSSVQA_DATA_DIR": "gs://bucket/data"}
    cloud.set_environment(["--out=run"], local)
    cloud.set_environment(["--model_dir=gs://bucket/model"], by_flag)
    cloud.set_environment([], by_variable)
    assert [e.get("NO_GCE_CHECK") for e in (local, by_flag, by_variable)] == ["true", None, None]


def test_a_failed_write_leaves_the_old_output(tmp_path):
    storage.write_text(tmp_path / "out", "old")
    with pytest.raises(TypeError):
        storage.write_lines(tmp_path / "out", [{"a": 1}, {"b": object()}])
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out", "old")]


def test_data_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(ValueError, match="needs a newer crossvqa"):
        storage.read_manifest(tmp_path / "run.json")
