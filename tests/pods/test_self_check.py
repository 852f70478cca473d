"""`self-check` on eight virtual devices, on two processes, and with faults planted."""

import json
import sys

import jax
import jax.numpy as jnp
import pytest
import typeguard

import crossvqa
from crossvqa.cli.main import main
from crossvqa.commands import result_types
from crossvqa.models import generator
from crossvqa.pods import checks
from crossvqa.runtime import paths
from crossvqa.training import device_store, inference, steps
from crossvqa.training.checkpoints import Checkpoints


@pytest.mark.slow
def test_it_passes_on_eight_devices(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    (tmp_path / "mine.txt").touch()
    status, output, _ = cli("self-check", "--out", tmp_path)
    assert status == 0 and "8 x cpu" in output and "% of a peak" in output, output
    report = json.loads(text := (tmp_path / "self-check.json").read_text())
    assert report.pop("format_version") and report["passed"] and "secret" not in text
    typeguard.check_type(report, result_types.SelfCheck)
    assert {f.name for f in tmp_path.iterdir()} == {"crossvqa.tag", "mine.txt", "self-check.json"}


def test_it_passes_on_two_processes(on_two_hosts, tmp_path):
    lead, _ = (job.finish() for job in on_two_hosts("self-check", "--out", tmp_path))
    assert "4 x cpu. Hosts: 2" in lead and "All passed" in lead


def after(change):
    """Plants a fault in what a function returns."""
    return lambda real: lambda *given, **named: change(real(*given, **named))


def one_bit(tree):
    return jax.tree.map(lambda x: jnp.nextafter(x, 9) if x.ndim == 2 else x, tree)


FAULTS = {
    "scattered sum": (jax.lax, "psum_scatter", after(lambda x: x + 1), "collectives"),
    "looked up": (device_store, "look_up", after(lambda x: x.astype("bfloat16")), "exchange"),
    "losses": (steps.optax, "apply_updates", lambda _: lambda params, _: params, "training"),
    "scores": (generator.Embed, "__call__", after(lambda x: x.astype("bfloat16")), "decoding"),
    "restored": (Checkpoints, "restore", after(one_bit), "checkpoint"),
    "reads back": (paths, "read_bytes", after(lambda x: x.removesuffix(b"\r")), "storage"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_planted_fault_is_named(message, monkeypatch, tmp_path, request):
    owner, name, fault, check = FAULTS[message]
    tiny, folder = checks.TinyGenerator(), paths.as_path(tmp_path)
    by_name = {
        "collectives": checks.check_collectives,
        "exchange": checks.check_feature_exchange,
        "training": tiny.check_training,
        "decoding": tiny.check_decoding,
        "checkpoint": lambda: tiny.check_checkpoint(folder),
        "storage": lambda: checks.check_files(folder),
    }
    monkeypatch.setattr(owner, name, fault(getattr(owner, name)))
    inference.predict.clear_cache()
    request.addfinalizer(inference.predict.clear_cache)
    with pytest.raises(checks.MismatchError, match=message):
        by_name[check]()


@pytest.fixture
def only_quick_checks(monkeypatch):
    for name in [name for name in vars(checks.TinyGenerator) if name.startswith("check_")]:
        monkeypatch.setattr(checks.TinyGenerator, name, lambda *_: {})
    monkeypatch.setattr(checks, "measure_speed", dict)


def test_a_failure_exits_with_1_and_stops_no_other_check(
    only_quick_checks, capsys, monkeypatch, tmp_path
):
    monkeypatch.setattr(jax.lax, "ppermute", lambda x, *_: x)
    with pytest.raises(SystemExit, match="1"):
        main(["self-check", "--out", str(tmp_path)])
    output = capsys.readouterr().out
    assert "FAILED  collectives\n        the shift over the devices: " in output
    assert "ok      feature exchange" in output and f"attach {tmp_path}/self-check.json" in output


def test_a_folder_that_cannot_be_written_still_gives_a_report(only_quick_checks, tmp_path):
    (theirs := tmp_path / "self-check-files" / "mine.txt").parent.mkdir()
    theirs.touch()
    result = crossvqa.self_check(tmp_path)
    assert "which crossvqa did not write" in result["checks"]["storage"]["problem"]
    assert theirs.exists() and not result["file"].startswith(str(tmp_path))
    assert json.loads(paths.read_text(result["file"]))["passed"] is False


def test_a_crash_leaves_word_of_the_check_that_was_running(
    only_quick_checks, tmp_path, monkeypatch
):
    monkeypatch.setattr(checks, "measure_speed", lambda: sys.exit(134))
    with pytest.raises(SystemExit):
        crossvqa.self_check(tmp_path)
    assert json.loads((tmp_path / "self-check.json").read_text())["running"] == "speed"
