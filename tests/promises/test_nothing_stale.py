"""No reply, result or study outlives the model, the questions or the images that it came from."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from endpoints import prompt_of, write_pairs, write_source
from PIL import Image

import crossvqa
from crossvqa import InputError, tasks
from crossvqa.review.verdicts import Verdict, VerdictStore
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import storage
from crossvqa.runtime.paths import as_path

pytestmark = pytest.mark.slow

BINDINGS = ["Generation.include_images = False", "Generation.max_question_share = 1.0"]
MODEL = "def predict(images, asked): return [open('weights').read()] * len(asked)\n"


class Writer:
    def __init__(self, answer="cat", stops_at=None):
        self.answer, self._stops_at = answer, stops_at

    def write(self, images, style):
        if images[0].source == self._stops_at:
            raise KeyboardInterrupt
        return [crossvqa.Candidate(image, "What is it?", self.answer) for image in images]


def read_numbers(images, questions):
    return [f"n{text.split()[-1].rstrip('?')}" for text in questions]


def accuracy(result):
    return result["real"]["a"]["accuracy"]["value"]


@pytest.fixture
def sources(tmp_path, cache):
    shades = {"a": 0, "b": 200}
    return {name: write_source(tmp_path / name, 10, "n{}", own) for name, own in shades.items()}


@pytest.fixture
def write(sources, tmp_path):
    def write(writer=None, **options):
        out = tmp_path / "run"
        crossvqa.run(sources, out, writer=writer or Writer(), gin_bindings=BINDINGS, **options)
        return out

    return write


@pytest.mark.parametrize("version", ["", "predict.fingerprint = 'v1'"])
def test_two_projects_with_one_name_for_their_models_share_nothing(python, tmp_path, version):
    source, found = write_source(tmp_path / "a"), []
    for answer in ("cat", "dog"):
        (project := tmp_path / answer).mkdir()
        (project / "model.py").write_text(MODEL + version)
        (project / "weights").write_text(answer)
        command = ["diagnose", f"--source=a={source}", "--model=py:model:predict", "--json"]
        done = python("-m", "crossvqa", *command, cwd=project, XDG_CACHE_HOME=tmp_path / "cache")
        found.append(accuracy(json.loads(done.stdout)))
    assert found == [100, 0]


def test_new_weights_at_an_endpoint_give_a_new_result(serve, tmp_path):
    server, sources = serve(), {"a": write_source(tmp_path / "a")}
    options = dict(sources=sources, model="openai:m", base_url=server.url)
    assert accuracy(crossvqa.diagnose(**options)) == 100
    server.respond = lambda _: "dog"
    assert accuracy(crossvqa.diagnose(**options)) == 0


def test_a_question_that_always_fails_does_not_keep_old_replies_alive(serve, tmp_path):
    sources = {"a": write_source(tmp_path / "a")}
    options = dict(sources=sources, model="openai:m", base_url=(server := serve()).url, retries=0)
    for number in range(4):
        for answer, expected in (("cat", 100), ("dog", 0)):
            bad = f"thing {number}"
            server.respond = lambda body, a=answer, b=bad: (500, {}) if b in prompt_of(body) else a
            assert accuracy(crossvqa.diagnose(**options)) == expected


def test_a_version_keeps_replies_for_one_address(serve, tmp_path, monkeypatch):
    first, second, sources = serve(), serve(lambda _: "dog"), {"a": write_source(tmp_path / "a")}

    def ask(server, **options):
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        before = len(server.bodies)
        result = crossvqa.diagnose(sources=sources, model="openai:m", **options)
        return accuracy(result), len(server.bodies) - before

    assert [ask(first), ask(second)] == [(100, 4), (0, 4)]
    assert [ask(first, model_version=v) for v in "112"] == [(100, 4), (100, 0), (100, 4)]
    assert ask(second, model_version="1") == (0, 4)
    assert ask(first, model_version="1", prompt="{question} Briefly.") == (100, 4)
    assert ask(first, model_version="1", refresh=True) == (100, 4)
    first.respond = lambda _: (400, {})
    with pytest.raises(InputError, match="answered no question"):
        ask(first, model_version="1", refresh=True)
    assert ask(first, model_version="1") == (100, 0)


def test_a_job_does_not_resume_with_other_code(tmp_path, cache):
    source, file = write_source(tmp_path / "a", 40), tmp_path / "model.py"
    words = [sys.executable, "-B", "-m", "crossvqa", "diagnose", f"--source=a={source}", "--json"]
    words.append("--model=py:model:predict")
    file.write_text(
        "import os\ndef predict(i, q): return ['dog'] * 32 if len(q) > 8 else os._exit(9)"
    )
    assert subprocess.run(words, cwd=tmp_path).returncode == 9
    file.write_text("def predict(images, asked): return ['cat'] * len(asked)")
    assert accuracy(json.loads(subprocess.check_output(words, cwd=tmp_path))) == 100


def test_a_folder_is_known_by_its_files(oracle, tiny_smolvlm, tmp_path, cache):
    folder, sources = shutil.copytree(tiny_smolvlm, tmp_path / "m"), write_source(tmp_path / "a")
    options = dict(sources={"a": sources}, model=f"flax:{folder}", max_tokens=2)
    with pytest.raises(InputError, match="cut off"):  # Random weights never stop.
        crossvqa.diagnose(**options)
    assert crossvqa.diagnose(**options, dry_run=True)["calls"] == 0
    content = (weights := folder / "model.safetensors").read_bytes()
    weights.write_bytes(content[:-4] + bytes(4))
    assert crossvqa.diagnose(**options, dry_run=True)["calls"] == 4


def test_a_changed_judge_is_asked_again(serve, tmp_path):
    source, judge = write_source(tmp_path / "a"), serve()
    (file := tmp_path / "p.csv").write_text(
        "image,prediction\n" + "\n".join(f"{n}.png,kitten" for n in range(4))
    )
    options = dict(judge="openai:j", judge_url=judge.url)
    for verdict, expected in (("yes", 100), ("no", 0)):
        judge.respond = lambda _, verdict=verdict: verdict
        assert crossvqa.score(source, file, **options)["accuracy"] == expected
        result = crossvqa.diagnose(sources={"a": source}, predictions=file, **options)
        assert accuracy(result) == expected


def test_a_changed_writer_writes_again_unless_it_has_a_version_or_reviews(serve, write):
    def answers(answer, **options):
        server.respond = lambda body: write_pairs(answer)(prompt_of(body))
        run = write("openai:m", base_url=server.url, max_images=2, **options)
        return {record["answers"][0] for record in crossvqa.records(run)}

    server = serve()
    assert [answers("cat"), answers("dog")] == [{"cat"}, {"dog"}]
    versioned = dict(writer_settings={"version": "1"})
    assert answers("ox", **versioned) == {"ox"}
    calls = len(server.bodies)
    assert answers("elk", **versioned) == {"ox"} and len(server.bodies) == calls
    assert answers("cat") == {"cat"}
    run = write("openai:m", base_url=server.url, max_images=2)
    VerdictStore(as_path(run)).add(
        [Verdict(next(crossvqa.records(run))["id"], "Ann", "yes", "yes", "")]
    )
    assert answers("dog") == {"cat"}


@pytest.mark.parametrize("command", ["diagnose", "run"])
def test_a_killed_job_repeats_only_the_calls_in_flight(serve, tmp_path, command):
    lock, source = threading.Lock(), write_source(tmp_path / "a", 60)

    def respond(body):
        with lock:
            if len(server.bodies) >= 45 and job.poll() is None:
                job.kill()
                job.wait()
        return write_pairs("cat")(prompt_of(body))

    server = serve(respond)
    role = (
        ["--model=openai:m"] if command == "diagnose" else ["--writer=openai:m", "--max_images=4"]
    )
    words = [sys.executable, "-m", "crossvqa", command, f"--source=a={source}", *role]
    words += [f"--base_url={server.url}", f"--out={tmp_path / 'run'}"]
    job = subprocess.Popen(words)
    assert job.wait() == -signal.SIGKILL
    subprocess.run(words, check=True)
    distinct = {json.dumps(body, sort_keys=True) for body in server.bodies}
    assert len(distinct) >= 60 and 1 <= len(server.bodies) - len(distinct) <= 8


def test_an_outage_replaces_no_fuller_result_and_the_same_command_goes_on(serve, tmp_path, caplog):
    server, sources = serve(), {"a": write_source(tmp_path / "a", 20)}
    options = dict(sources=sources, model="openai:m", base_url=server.url, out=tmp_path / "run")
    options |= dict(retries=0, concurrency=1)

    def stored():
        return list(FinishedRun(tmp_path / "run").read_results()["m"]["predictions"].values())

    crossvqa.diagnose(**options)
    server.respond = lambda _: "dog" if len(server.bodies) <= 22 else (503, {})
    crossvqa.diagnose(**options, refresh=True)
    assert stored() == ["cat"] * 20 and "Not stored" in caplog.text
    server.respond = lambda _: "dog"
    crossvqa.diagnose(**options)
    assert stored() == ["dog"] * 20 and len(server.bodies) == 40 + 1 + 18  # One showed it down.


def test_half_written_splits_do_not_pass_for_finished(write, sources, tmp_path):
    run, more = write(), tmp_path / "more"
    options = dict(gin_bindings=BINDINGS)
    predictions = tmp_path / "p.json"
    predictions.write_text(json.dumps({record["id"]: "cat" for record in crossvqa.records(run)}))
    crossvqa.generate(run, sources, more, writer=Writer(), **options)
    with pytest.raises(KeyboardInterrupt):
        crossvqa.generate(run, sources, more, writer=Writer("dog", stops_at="b"), **options)
    with pytest.raises(KeyboardInterrupt):
        write(Writer("dog", stops_at="b"))
    for folder, message in ((run, "not a finished run"), (more, "is not written yet")):
        for command in (
            lambda path: crossvqa.diagnose(path, model=read_numbers, home="a"),
            lambda path: crossvqa.score(path, predictions),
            lambda path: crossvqa.diagnose(sources={"mixed": path}, model=read_numbers),
            lambda path: crossvqa.inspect(path / "splits"),
            lambda path: list(crossvqa.records(path)),
            lambda path: tasks.register_grid("mixed", path),
        ):
            with pytest.raises(InputError, match=message):
                command(folder)
        whole_split = crossvqa.records(folder / "splits" / "i_a_qa_a")
        assert {record["answers"][0] for record in whole_split} == {"dog"}
    (more / storage.OUTPUT_TAG).unlink()
    with pytest.raises(InputError, match="is not written yet"):
        crossvqa.diagnose(more, model=read_numbers, home="a")
    assert accuracy(crossvqa.diagnose(write(Writer("dog")), model=read_numbers, home="a")) == 100


@pytest.mark.parametrize("is_older", [False, True])
def test_predictions_are_not_marked_against_reordered_questions(write, sources, is_older):
    _, *rows = (table := sources["b"] / "q.csv").read_text().splitlines()

    def number(rows):
        table.write_text(
            "\n".join(["id,image,question,answer", *map("{},{}".format, range(10), rows)])
        )

    number(rows)
    crossvqa.diagnose(run := write(), model=read_numbers, home="a")
    if is_older:
        result = json.loads((file := run / "results" / "read_numbers.json").read_text())
        result.pop("questions_digests", None)
        file.write_text(json.dumps(result))
    assert "read_numbers" in (write() / "report.html").read_text()
    number(reversed(rows))
    assert "read_numbers" not in Path(crossvqa.write_report(write())).read_text()
    assert (run / "results" / "read_numbers.json").exists()


def test_a_study_does_not_vouch_for_other_splits(write):
    crossvqa.study("fidelity", write(), models=[read_numbers])
    assert 'id="s-fidelity"' in (write() / "report.html").read_text()
    assert 'id="s-fidelity"' not in (write(Writer("dog")) / "report.html").read_text()


def test_a_replaced_image_is_noticed(write, sources, tmp_path, caplog):
    crossvqa.diagnose(run := write(), model=read_numbers, home="a")
    Image.new("RGB", (16, 16), "blue").save(file := next(crossvqa.records(run))["image_path"])
    for command in (
        lambda: crossvqa.diagnose(run, model=read_numbers, home="a"),
        lambda: crossvqa.study("fidelity", run),
        lambda: crossvqa.export_splits(run, "vqa", tmp_path / "out"),
        lambda: crossvqa.review_splits(run, export=tmp_path / "sample.csv"),
    ):
        with pytest.raises(InputError, match=f"{file}: replaced since"):
            command()
    crossvqa.write_report(run)
    assert f"{file} has been replaced" in caplog.text
    assert "read_numbers" not in (write() / "report.html").read_text()


def test_writers_of_one_file_do_not_collide(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(storage.write_text, [as_path(tmp_path / "a")] * 400, ["text"] * 400))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["text"]


def test_equal_commands_at_once_both_succeed(serve, sources, tmp_path):
    together = threading.Barrier(2)
    server = serve(lambda _: str(together.wait(60) * 0))
    words = [sys.executable, "-m", "crossvqa", "diagnose", f"--source=a={sources['a']}"]
    words += ["--model=openai:m", f"--base_url={server.url}", f"--out={tmp_path / 'run'}"]
    jobs = [subprocess.Popen([*words, "--concurrency=1"]) for _ in range(2)]
    assert [job.wait() for job in jobs] == [0, 0] and len(server.bodies) == 20
