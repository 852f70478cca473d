"""Each image counts once, a training image never, and a question without an answer is wrong."""

import json
import shutil

import pytest
from endpoints import completion, prompt_of, write_source
from PIL import Image

import crossvqa
from crossvqa import InputError
from crossvqa.metrics.intervals import excludes_zero
from crossvqa.runs.finished import FinishedRun
from crossvqa.runs.results import read_current_answers

pytestmark = pytest.mark.usefixtures("cache")


def say_cat(images, questions):
    return ["cat"] * len(images)


class Writer:
    def write(self, images, style):
        return [crossvqa.Candidate(image, "What is it?", "cat") for image in images]


@pytest.fixture(params=["sources", "out", "run"])
def diagnose(request, tmp_path):
    """Each way in which a source's own questions get to a model."""

    def diagnose(sources, home="a"):
        if request.param == "run":
            bindings = ["Generation.include_images = False", "Generation.max_question_share = 1.0"]
            crossvqa.run(sources, tmp_path / "run", writer=Writer(), gin_bindings=bindings)
            return crossvqa.diagnose(tmp_path / "run", model=say_cat, home=home)
        out = tmp_path / "run" if request.param == "out" else None
        return crossvqa.diagnose(sources=sources, model=say_cat, home=home, out=out)

    return diagnose


def test_copies_are_one_image(diagnose, tmp_path):
    folder, rows = (
        write_source(tmp_path / "a", 0),
        ["image,question,answer,split", ",Why?,so,train"],
    )
    for n in range(120):
        Image.new("RGB", (16, 16), (n % 3, 0, 0)).save(folder / f"{n}.png")
        rows.append(f"{n}.png,What is thing {n}?,{'cat' if n % 3 else 'dog'},test")
    (folder / "q.csv").write_text("\n".join(rows))
    real = diagnose({"a": folder})["real"]["a"]
    assert (real["questions"], real["images"]) == (120, 3)
    assert real["accuracy"]["high"] - real["accuracy"]["low"] > 70


def test_predictions_find_a_copy_by_its_own_name(tmp_path):
    folder = write_source(tmp_path / "a", 2, "n{}")
    shutil.copy(folder / "0.png", folder / "1.png")
    (file := tmp_path / "p.csv").write_text("image,prediction\n0.png,n0\n1.png,n1")
    real = crossvqa.diagnose(sources={"a": folder}, predictions=file)["real"]["a"]
    assert (real["images"], real["accuracy"]["value"]) == (1, 100)


@pytest.mark.parametrize(("home", "left_out"), [("a", {"a": 3, "b": 2}), ("b", {"a": 3})])
def test_no_training_image_or_copy_of_one_is_tested(diagnose, tmp_path, home, left_out):
    a, b = write_source(tmp_path / "a", 10), write_source(tmp_path / "b", 10, shade=200)
    (a / "q.csv").rename(a / "test.csv")
    (a / "train.csv").write_text("image,question,answer\n0.png,Why?,so\n1.png,Why?,so")
    for number, copy in ((0, a / "9.png"), (0, b / "8.png"), (1, b / "9.png")):
        shutil.copy(a / f"{number}.png", copy)
    result = diagnose({"b": b, "a": a}, home)
    counts = {name: own.get("trained_image") for name, own in result["left_out"].items()}
    assert counts == left_out
    assert [result["real"][n]["questions"] for n in "ab"] == [10 - counts.get(n, 0) for n in "ab"]


def is_hard(question):
    return any(f"thing {n}?" in question for n in (0, 1))


@pytest.mark.parametrize(
    "reply",
    [
        completion(""),
        completion(None),
        completion(None, message={"refusal": "No."}),
        completion("cat", "length"),
        completion("<think>cat"),
        (400, {"error": {"code": "content_policy_violation"}}),
    ],
)
def test_what_an_endpoint_does_not_answer_is_wrong(serve, tmp_path, reply):
    server = serve(lambda body: reply if is_hard(prompt_of(body)) else "cat")
    sources = {"a": write_source(tmp_path / "a")}
    result = crossvqa.diagnose(sources=sources, model="openai:m", base_url=server.url, retries=0)
    assert (result["real"]["a"]["accuracy"]["value"], result["real"]["a"]["failed"]) == (50, 0)
    assert any(note.startswith("Counted as wrong: 2,") for note in result["warnings"])


@pytest.mark.parametrize("blank", ["", " ", None])
def test_what_a_function_or_a_file_does_not_answer_is_wrong(tmp_path, blank):
    def answer(images, questions):
        return [blank if is_hard(text) else "cat" for text in questions]

    source, file = write_source(tmp_path / "a"), tmp_path / "p.json"
    rows = [{"image": f"{n}.png", "prediction": blank if n < 2 else "cat"} for n in range(4)]
    file.write_text(json.dumps(rows))
    for route in ({"model": answer}, {"predictions": file}):
        result = crossvqa.diagnose(sources={"a": source}, **route)
        assert result["real"]["a"]["accuracy"]["value"] == 50
        assert result["failures"]["empty"]["questions"] == 2
    assert crossvqa.score(source, file)["accuracy"] == 50
    file.write_text(json.dumps([row | {"prediction": blank} for row in rows]))
    for command in (
        crossvqa.score,
        lambda a, p: crossvqa.diagnose(sources={"a": a}, predictions=p),
    ):
        with pytest.raises(InputError, match="every prediction is blank"):
            command(source, file)


def test_a_model_that_could_not_be_asked_everything_wins_nothing(tmp_path):
    def number(text):
        return int(text.split()[-1].rstrip("?"))

    def steady(images, questions):
        return ["cat" if number(text) % 5 else "dog" for text in questions]

    def flaky(images, questions):
        if any(number(text) % 5 < 2 for text in questions):
            raise TimeoutError
        return ["cat"] * len(images)

    sources = {n: write_source(tmp_path / n, 100, shade=shade) for n, shade in (("a", 0), ("b", 9))}
    options = dict(sources=sources, out=tmp_path / "run")
    crossvqa.diagnose(**options, model=steady, name="steady")
    result = crossvqa.diagnose(**options, model=flaky, name="flaky")
    real, lead = result["real"]["b"], result["comparisons"]["steady"]["real"]["b"]
    assert real["failed"] == 40 and real["accuracy"]["low"] <= 60
    assert lead["low"] <= -20 and lead["high"] >= 20
    assert real["drop"]["low"] < -39 and real["drop"]["high"] > 39
    assert all(part["low"] < -30 for part in real["parts"].values() if part)
    assert not excludes_zero(lead) and real["costlier"] is None


def test_a_stored_sample_that_was_drawn_otherwise_still_counts(tmp_path):
    sources = {"a": write_source(tmp_path / "a", 10)}
    crossvqa.diagnose(sources=sources, model=say_cat, max_images=5, out=(run := tmp_path / "run"))
    result = json.loads((file := run / "results" / "say_cat.json").read_text())
    result["predictions"].popitem(), result.pop("questions_digests")
    file.write_text(json.dumps(result))
    crossvqa.write_report(run)
    assert "a,4,4," in (run / "report" / "model_say_cat_real.csv").read_text()


def test_a_stored_refusal_is_wrong_too(tmp_path):
    sources = {"a": write_source(tmp_path / "a")}
    crossvqa.diagnose(sources=sources, model=say_cat, out=(run := tmp_path / "run"))
    result = json.loads((file := run / "results" / "say_cat.json").read_text())
    refused, lost, *_ = result["predictions"]
    result["predictions"] |= {refused: None, lost: None}
    result["causes"] = {refused: ["refused", "No."], lost: ["network", ""]}
    file.write_text(json.dumps(result))
    found = read_current_answers(FinishedRun(run))["say_cat"].predictions
    assert (found[refused], found[lost]) == ("", None)
