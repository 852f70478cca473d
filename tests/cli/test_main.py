import json
import re

import pytest

import crossvqa
from crossvqa.runtime import libraries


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
        (["inspect", "https://example.org/data"], "only local paths and gs://"),
        (["demo", "--process_count=2"], "give all of --coordinator_address"),
        (["train"], "no gin file sets up TrainJob"),
        (["train", "--gin_file=absent.gin"], "absent.gin"),
        (["run", "--source=a=.", "--out=r", "--recipe=huge"], "unknown recipe 'huge'"),
    ],
)
def test_bad_input_exits_2_with_its_cause(cli, arguments, message):
    status, output, errors = cli(*arguments)
    assert (status, output) == (2, "")
    assert message in errors


def test_help_groups_the_commands_by_job_and_gives_the_common_flags_first(cli, capsys):
    def read_help(*command):
        with pytest.raises(SystemExit):
            cli(*command, "--help")
        return capsys.readouterr().out

    assert re.search(r"Explain a drop:\n  diagnose .*Use a TPU pod:\n  plan ", read_help(), re.S)
    usage, flags = read_help("diagnose").split("\n", 1)
    assert usage == "usage: crossvqa diagnose [RUN] [FLAG ...]"
    first = re.findall(r"(?m)^  --(\w+)", flags)[:4]
    assert first == ["source", "model", "predictions", "out"]


def test_inspect_lists_unreadable_images(cli, image, tmp_path):
    image(tmp_path / "a.png")
    (tmp_path / "b.png").write_text("")
    assert "b.png: not an image" in cli("inspect", tmp_path)[1]
    counts = json.loads(cli("inspect", tmp_path, "--json")[1])["splits"]["test"]
    assert (counts["images"], counts["unreadable_images"]) == (1, 1)


def test_cloud_probes_stay_on_only_for_a_cloud_path_or_a_pod():
    local, by_flag, on_pod, by_variable = {}, {}, {}, {"CROSSVQA_DATA_DIR": "gs://bucket/data"}
    libraries.set_environment(["--out=run", "--coordinator_address=127.0.0.1:1"], local)
    libraries.set_environment(["--model_dir=gs://bucket/model"], by_flag)
    libraries.set_environment(["--pod"], on_pod)
    libraries.set_environment([], by_variable)
    assert local["NO_GCE_CHECK"] == "true"
    assert not any("NO_GCE_CHECK" in other for other in (by_flag, on_pod, by_variable))


def test_jax_looks_for_a_cluster_only_with_pod(cli, monkeypatch):
    def initialize(coordinator, count, index, cluster_detection_method, **_):
        raise ValueError([coordinator, count, index, cluster_detection_method])

    monkeypatch.setattr("jax.distributed.initialize", initialize)
    assert "join the other hosts: [None, None, None, None]" in cli("demo", "--pod")[2]
    explicit = ["--coordinator_address=127.0.0.1:1", "--process_count=2", "--process_index=0"]
    assert "['127.0.0.1:1', 2, 0, 'deactivate']" in cli("demo", *explicit)[2]


def test_a_message_names_a_flag_on_the_command_line_and_an_argument_in_python(cli, tmp_path):
    (table := tmp_path / "q.csv").write_text("question,answer\nQ?,yes")
    assert "--encoding klingon is unknown" in cli("inspect", table, "--encoding=klingon")[2]
    with pytest.raises(crossvqa.InputError, match="`encoding='klingon'` is unknown"):
        crossvqa.inspect(table, encoding="klingon")
