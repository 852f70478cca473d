import json
import random
import shutil

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from scipy.spatial.distance import jensenshannon

import crossvqa
from crossvqa import InputError
from crossvqa.metrics import diversity, overlap
from crossvqa.metrics.text import ImageText, measure


@pytest.fixture
def no_java(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(overlap, "start_meteor", overlap.start_meteor.__wrapped__)


@pytest.mark.slow
def test_the_published_example(cli, real_data):
    folder = real_data / "scoring" / "captions"
    files = (folder / f"captions_val2014_{name}.json" for name in ("references", "fakecap_results"))
    figures = json.loads(cli("score-text", *files, "--json")[1])
    expected = json.loads((folder / "expected_scores.json").read_text())["measured_on_these_files"]
    for name, value in expected.items():
        if name != "METEOR" or shutil.which("java"):
            assert figures[name.lower()] == pytest.approx(value, abs=0.001), name


def test_an_accent_scores_alike_whether_composed_or_not(no_java):
    composed, apart = "a caf\u00e9s sign", "a cafe\u0301s sign"
    figures = measure([ImageText("1", apart)], [ImageText("1", composed)])
    assert (figures["bleu_1"], figures["unigram_divergence"]) == (1, 0)


@pytest.mark.parametrize("seed", range(3))
def test_random_text_scores_as_in_pycocoevalcap(no_java, seed):
    rng = random.Random(seed)

    def sentence():
        return " ".join(rng.choices("abc", k=rng.randint(1, 9)))

    theirs = {str(i): [sentence() for _ in range(rng.randint(1, 4))] for i in range(60)}
    ours = {i: [sentence()] for i in theirs}
    figures = measure(*([ImageText(i, t) for i in one for t in one[i]] for one in (ours, theirs)))
    expected = [
        *Bleu(4).compute_score(theirs, ours, verbose=0)[0],
        Rouge().compute_score(theirs, ours)[0],
        Cider().compute_score(theirs, ours)[0],
    ]
    names = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider")
    assert [figures[name] for name in names] == pytest.approx(expected, abs=1e-6)
    assert figures["oracle_cider"] > figures["cider"]


def test_what_needs_java_is_missing_and_never_zero(cli, no_java, tmp_path):
    (tmp_path / "q.csv").write_text("image,question\na.jpg,Why?\n")
    (tmp_path / "r.json").write_text('[{"image_id": "a.jpg", "caption": "why"}]')
    _, output, _ = cli("score-text", tmp_path / "q.csv", tmp_path / "r.json")
    assert output.count("missing: install Java") == 2
    assert crossvqa.score_text(tmp_path / "q.csv", tmp_path / "r.json")["meteor"] is None


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ('[{"image_id": 7, "caption": "x"}]', "has no text on image 7"),
        ('[{"image_id": "a.jpg", "caption": null}]', "record 1: needs `image_id`, and a"),
        ('[{"caption": "x"}]', "record 1: has no 'image_id'"),
        ("[]", "holds no results"),
    ],
)
def test_bad_results_are_named(tmp_path, results, message):
    (tmp_path / "q.csv").write_text("image,question\na.jpg,Why?\n")
    (tmp_path / "r.json").write_text(results)
    with pytest.raises(InputError, match=message):
        crossvqa.score_text(tmp_path / "q.csv", tmp_path / "r.json")


def test_strength_inventiveness_and_entropy(no_java):
    outputs = ["Why?<sep> red", "why<sep> 2<dsep> two", "Who?<sep> red", "Who?<sep> blue"]
    true = [ImageText("1", f"Question {n}", [str(n)]) for n in range(8)] + [
        ImageText("2", "Unasked?")
    ]
    figures = measure(
        [ImageText.from_output("1", o) for o in outputs], true, [ImageText("3", "WHO", ["red"])]
    )
    assert (figures["question_strength"], figures["question_inventiveness"]) == (25, 50)
    assert figures["answer_strength"] == 100 * 3 / 8
    assert figures["answer_inventiveness"] == pytest.approx(100 * 2 / 3)
    assert figures["category_entropy"] == pytest.approx(0.8113, abs=1e-4)


def test_divergence_is_scipys_and_its_floor_falls_with_more_text():
    expected = jensenshannon([2, 1, 0], [1, 1, 2], base=2) ** 2
    assert diversity.measure_divergence(["a A b"], ["a b", "c c?"], 1) == pytest.approx(expected)
    style = [f"word{n} word{m}" for n, m in np.random.default_rng(0).integers(0, 99, (4000, 2))]
    few, many = (diversity.measure_style_distance(style[:count], style) for count in (20, 2000))
    assert few["unigram_floor"] > 10 * many["unigram_floor"] > 0
    assert few["unigram_divergence"] == pytest.approx(few["unigram_floor"], rel=0.2)


def test_cider_on_one_image_is_null_with_the_reason(tmp_path):
    (tmp_path / "a.csv").write_text("image,caption\n1,a red bus")
    (tmp_path / "b.json").write_text('[{"image_id": 1, "caption": "a red bus"}]')
    scores = crossvqa.score_text(tmp_path, tmp_path / "b.json")
    assert scores["cider"] is None and "two images" in scores["missing"]["cider"]
    assert scores["bleu_1"] == 1
