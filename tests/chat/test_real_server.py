"""`openai:` in every role, against the server that comes with transformers."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

import crossvqa
from crossvqa.runtime import hub

NAME = "HuggingFaceTB/SmolVLM-500M-Instruct"


@pytest.fixture
def start_server(downloads, oracle, tmp_path):
    """A function, so that a hub that withholds the model skips the test."""
    started = []

    def start():
        with hub.open_model(NAME, "*.json", "*.txt", "model.safetensors") as published:
            folder = shutil.copytree(published, tmp_path / "model")
        settings = json.loads((file := folder / "preprocessor_config.json").read_text())
        file.write_text(json.dumps(settings | {"do_image_splitting": False}))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [sys.executable, "-m", "transformers.cli.transformers", "serve", str(folder)]
        command += ["--host=127.0.0.1", f"--port={port}", "--device=cpu", "--dtype=float32"]
        quiet = dict(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_UPDATE_CHECK="1", OMP_NUM_THREADS="1")
        started.append(server := subprocess.Popen(command, env=os.environ | quiet))
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return f"openai:{folder}", f"http://127.0.0.1:{port}/v1"
            time.sleep(0.2)
        return pytest.fail("the server did not start")

    yield start
    for server in started:
        server.terminate()
        server.wait()


def test_it_answers_judges_writes_and_checks(start_server, image, tmp_path, cache):
    spec, url = start_server()
    rows = ["image,question,answer,split", ",What color is the square?,blue,train"]
    for color, answer in (("red", "red"), ("green", "emerald")):
        image(tmp_path / "a" / f"{color}.png", color)
        rows.append(f"{color}.png,What color is the square?,{answer},test")
    (tmp_path / "a" / "q.csv").write_text("\n".join(rows))
    sources = {"a": tmp_path / "a"}

    judging = dict(judge=spec, judge_settings={"max_tokens": 8})
    result = crossvqa.diagnose(sources=sources, model=spec, base_url=url, timeout=300, **judging)
    assert result["real"]["a"]["accuracy"]["value"] >= 50 and result["failures"] == {}
    assert result["tokens"]["prompt"] > 2 * 64
    assert (result["judge"]["unsettled"], result["judge"]["failed"]) == (1, 0)

    bindings = ["max_turns = 1", "questions_per_image = 1", "max_question_share = 1.0"]
    summary = crossvqa.run(
        sources,
        tmp_path / "run",
        writer=spec,
        base_url=url,
        writer_settings={"max_tokens": 40},
        gin_bindings=[f"Generation.{binding}" for binding in bindings],
    )
    [split] = summary["splits"].values()
    assert split["check"]["failed_calls"] == 0
    assert split["rejected"]["doubted"] + split["statistics"]["questions"] > 0  # It was checked.
    assert all(r["answers"] == [r["image_id"][:-4]] for r in crossvqa.records(tmp_path / "run"))
