"""`diagnose --source`, on drawn images and a model whose faults are planted."""

import csv
import json
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageFilter

import crossvqa
from crossvqa.diagnosis import findings, real_drop, samples
from crossvqa.diagnosis.division import Division, Way
from crossvqa.vision.blobs import Blobs

PLAIN = ["What color is it?", "What is the color?", "Which color is this?"]
CHATTY = ["Could you please tell me what color this is?", "Hi, I wonder what color I have here?"]
COLORS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}

pytestmark = pytest.mark.usefixtures("cache")


def answer(images, questions):
    """It is right, but for the blue in a blurred image and the green in a chatty question."""
    replies = []
    for image, question in zip(images, questions, strict=True):
        pixels = np.asarray(image, float)
        color = list(COLORS)[pixels[20:44, 20:44].mean(axis=(0, 1)).argmax()]
        is_blurred = abs(np.diff(pixels, axis=0)).max() < 50
        fails = (color == "blue" and is_blurred) or (color == "green" and question in CHATTY)
        replies.append("pink" if fails else color)
    return replies


def write_source(folder, seed, blurred=0, questions=PLAIN, count=120, banded=False):
    """Writes `test.csv`, whose first images are blurred, and returns the model's predictions."""
    rng, rows = np.random.default_rng(seed), []
    folder.mkdir()
    for number in range(count):
        color = list(COLORS)[number % 3]
        image = Image.new("RGB", (64, 64), (int(rng.integers(110, 140)),) * 3)
        image.paste(COLORS[color], (*rng.integers(8, 20, 2), *rng.integers(44, 56, 2)))
        if banded:  # Another subject, which no flaw can imitate.
            image.paste((250, 250, 0), (0, 0, 64, 7))
        if number < blurred * count:
            image = image.filter(ImageFilter.GaussianBlur(3))
        image.save(folder / f"{number}.png")
        question = str(rng.choice(questions))
        rows.append([f"{number}.png", question, color, *answer([image], [question])])
    with open(folder / "test.csv", "w", newline="") as file:
        csv.writer(file).writerows([["image", "question", "answer"], *(row[:3] for row in rows)])
    ids = [record["id"] for record in crossvqa.records(folder)]
    return [
        {"id": f"{folder.name}/{key}", "prediction": row[3]}
        for key, row in zip(ids, rows, strict=True)
    ]


@pytest.fixture
def case(tmp_path):
    """Writes a plain home and a foreign source. Returns them, and the file of predictions."""

    def write(**foreign):
        rows = write_source(tmp_path / "home", 0) + write_source(tmp_path / "far", 1, **foreign)
        (file := tmp_path / "mine.json").write_text(json.dumps(rows))
        return {name: tmp_path / name for name in ("home", "far")}, file

    return write


def values(real):
    parts = {name: part["value"] for name, part in real["parts"].items() if part}
    assert sum(parts.values()) == pytest.approx(real["drop"]["value"])
    return parts


@pytest.mark.parametrize(
    ("foreign", "image", "language", "held", "costlier"),
    [
        ({}, 0, 0, "image", None),
        ({"questions": CHATTY}, 0, 33.3, "image", "language"),
        ({"blurred": 1}, 33.3, 0, "language", "image"),
        ({"blurred": 0.5, "questions": CHATTY}, 16.7, 33.3, "image", None),
    ],
)
def test_predictions_alone_find_the_planted_fault(case, foreign, image, language, held, costlier):
    sources, file = case(**foreign)
    far = crossvqa.diagnose(sources=sources, predictions=file)["real"]["far"]
    assert values(far) == pytest.approx({"image": image, "language": language}, abs=4)
    assert (far["evidence"], far["divisions"]["reweighted"]["held"]) == ("reweighted", held)
    assert far["costlier"] == costlier and far["flaws"]["blur"]["differs"] == bool(image)


def test_two_sources_with_the_same_file_names_are_told_apart_by_their_own(case):
    sources, file = case(questions=CHATTY)
    rows = json.loads(file.read_text())
    names = (f"{source}/{number}.png" for source in sources for number in range(120))
    by_image = [
        {"image": n, "prediction": r["prediction"]} for n, r in zip(names, rows, strict=True)
    ]
    file.write_text(json.dumps(by_image))
    far = crossvqa.diagnose(sources=sources, predictions=file)["real"]["far"]
    assert far["drop"]["value"] == pytest.approx(100 / 3)


def test_what_predictions_cannot_divide_the_model_can(case, cli, monkeypatch):
    sources, file = case(blurred=1, questions=CHATTY)
    result = crossvqa.diagnose(sources=sources, predictions=file)
    assert values(result["real"]["far"]) == pytest.approx({"both": 66.7}, abs=0.1)
    said = " ".join(result["findings"])
    assert "overlap too little" in said and "To settle it, give the model itself" in said

    asked = []
    counting = SimpleNamespace(answer=lambda *batch: asked.extend(batch[1]) or answer(*batch))
    monkeypatch.setitem(sys.modules, "mine", counting)
    command = ["diagnose", *(f"--source={n}={f}" for n, f in sources.items()), "--json"]
    planned = json.loads(cli(*command, "--model=py:mine:answer", "--dry_run")[1])
    assert not asked and planned["altered_calls"] > 100
    far = json.loads(cli(*command, "--model=py:mine:answer")[1])["real"]["far"]
    assert len(asked) == planned["calls"]
    assert far["evidence"] == "altered"
    assert values(far) == pytest.approx({"image": 33.3, "language": 33.3}, abs=4)
    assert far["flaws"]["blur"]["cost"]["value"] == pytest.approx(33.3, abs=2)
    assert not far["flaws"]["noise"]["cost"]


def test_altered_images_that_do_not_pass_give_only_their_flaws_cost(case):
    sources, _ = case(blurred=1, questions=CHATTY, banded=True)
    result = crossvqa.diagnose(sources=sources, model=answer)
    far = result["real"]["far"]
    assert values(far) == pytest.approx({"image": 33.3, "both": 33.3}, abs=4)
    assert far["costlier"] is None and "do not pass for foreign" in " ".join(result["findings"])


def test_failures_on_altered_images_are_counted_and_divide_nothing(case):
    def fails_on_them(images, questions):
        sharp = (abs(np.diff(np.asarray(one, float), axis=0)).max() > 50 for one in images)
        if not all(q in CHATTY or s for q, s in zip(questions, sharp, strict=True)):
            raise MemoryError
        return answer(images, questions)

    result = crossvqa.diagnose(sources=case(blurred=1, questions=CHATTY)[0], model=fails_on_them)
    assert set(values(result["real"]["far"])) == {"both"}
    assert sum(found["questions"] for found in result["failures"].values()) > 100


class Quartered(Way):
    """Puts a quarter of any drop down to the images."""

    name = "quartered"
    rank = 15
    gloss = "takes a quarter"
    subject = "taking a quarter"

    def divide(self, gap):
        return Division(image=gap.drop / 4, language=3 * gap.drop / 4)

    def explain(self, result, source):
        return f"A quarter of the drop on {source} was put down to its images."


def test_a_new_way_needs_only_its_line_in_the_table(case, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "my_way", SimpleNamespace(Quartered=Quartered))
    monkeypatch.setattr(real_drop, "WAYS", [*real_drop.WAYS, "my_way:Quartered"])
    (sources, file), run = case(blurred=1, questions=CHATTY), tmp_path / "run"
    result = crossvqa.diagnose(sources=sources, predictions=file, out=run)
    far, said = result["real"]["far"], "A quarter of the drop on far was put down to its images."
    assert far["evidence"] == "quartered" and list(far["divisions"]) == ["reweighted", "quartered"]
    assert values(far) == pytest.approx({"image": 16.7, "language": 50}, abs=0.1)
    assert said in result["findings"]
    page = (run / "report.html").read_text()
    assert said in page and "quartered" in page and "You can trust the division" in page
    printed = cli("diagnose", run, "--predictions", file)[1]
    assert printed.count("quartered") == 2  # In the tables of parts and of evidence.
    assert "with like, quartered takes a quarter, altered asks" in findings.describe_ways()


def test_a_way_that_has_nothing_to_try_with_gives_its_advice(case, monkeypatch):
    class Idle(Quartered):
        def divide(self, gap):
            return None

        def advise(self, result, source):
            return f"weigh the images of {source}"

    monkeypatch.setitem(sys.modules, "my_way", SimpleNamespace(Idle=Idle))
    monkeypatch.setattr(real_drop, "WAYS", [*real_drop.WAYS, "my_way:Idle"])
    sources, file = case(blurred=1, questions=CHATTY)
    said = " ".join(crossvqa.diagnose(sources=sources, predictions=file)["findings"])
    assert "To settle it, weigh the images of far; or give the model itself" in said


def test_a_second_model_embeds_nothing_and_many_images_are_sampled(case, monkeypatch):
    sources, file = case(questions=CHATTY)
    monkeypatch.setattr(samples, "MAX_IMAGES", 50)
    seen, featurize = [], Blobs.featurize
    monkeypatch.setattr(Blobs, "featurize", lambda s, x: seen.extend(x) or featurize(s, x))
    first = crossvqa.diagnose(sources=sources, predictions=file)["real"]["far"]
    assert len(seen) == 100 and first["questions"] == 120
    assert crossvqa.diagnose(sources=sources, model=answer)["real"]["far"] == first
    assert len(seen) == 100


def test_out_makes_a_run_that_the_other_commands_take(case, cli, cache, tmp_path):
    (sources, file), run = case(blurred=1, questions=CHATTY), tmp_path / "run"
    result = crossvqa.diagnose(sources=sources, model=answer, out=run)
    assert result["real"] == crossvqa.diagnose(sources=sources, model=answer)["real"]
    assert "You can trust the division" in (run / "report.html").read_text()
    other = crossvqa.diagnose(run, predictions=file)
    assert other["home"] == "home" and other["comparisons"]["answer"]["real"]["far"]["value"] == 0
    assert cli("review", run)[0] == 0
    status, _, err = cli("export", run, "--format=vqa", "--out", tmp_path / "export")
    assert status == 2 and "no splits" in err
    assert "is a run with no splits" in cli("inspect", run)[2]
    assert "has no grid" in cli("generate", run, f"--source=a={tmp_path}", "--out", run / "x")[2]

    for folder in (cache / "crossvqa", *sources.values()):
        shutil.rmtree(folder)
    crossvqa.write_report(moved := run.rename(tmp_path / "moved"))
    page = (moved / "report.html").read_text()
    assert all(sentence.replace("'", "&#39;") in page for sentence in result["findings"][:3])


def test_out_adds_a_source_but_never_changes_one_under_a_result(case, tmp_path):
    (sources, _), run = case(questions=CHATTY), tmp_path / "run"
    crossvqa.diagnose(sources=sources, model=answer, out=run)
    write_source(tmp_path / "third", 2, blurred=1)
    more = {"home": sources["home"], "third": tmp_path / "third"}
    real = crossvqa.diagnose(sources=more, model=answer, out=run)["real"]
    assert [real[name]["costlier"] for name in ("far", "third")] == ["language", "image"]

    stored = (run / "results" / "answer.json").read_bytes()
    shutil.copy(tmp_path / "third" / "0.png", sources["far"] / "0.png")
    with pytest.raises(crossvqa.InputError, match="far has other questions or images"):
        crossvqa.diagnose(sources=sources, model=answer, out=run)
    assert (run / "results" / "answer.json").read_bytes() == stored


def test_out_leaves_a_grid_and_the_users_files_alone(case, tmp_path):
    sources, file = case(count=3)
    for name, message in (("config.gin", "holds a run with a grid"), ("results", "results")):
        (out := tmp_path / f"with_{name}").mkdir()
        (out / name).write_text("mine")
        with pytest.raises(crossvqa.InputError, match=message):
            crossvqa.diagnose(sources=sources, predictions=file, out=out)
        assert [path.name for path in out.iterdir()] == [name]


def test_out_cannot_be_a_source(case):
    sources, file = case(count=3)
    before = sorted(sources["far"].iterdir())
    with pytest.raises(crossvqa.InputError, match="is a source, so write the output"):
        crossvqa.diagnose(sources=sources, predictions=file, out=sources["far"])
    assert sorted(sources["far"].iterdir()) == before
