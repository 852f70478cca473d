import dataclasses
import json
from types import SimpleNamespace

import pytest
from long_names import FAILING, FOREIGN, MODELS

from crossvqa.diagnosis import findings, real_drop
from crossvqa.report import diagnosis_tables, page, plots, trust
from crossvqa.report.section import Section
from crossvqa.runs.finished import open_run

SOURCE = FOREIGN[0]


def interval(low, high):
    return {"value": (low + high) / 2, "low": low, "high": high}


@pytest.fixture
def asked(four_sources):
    return open_run(four_sources).question_set


@pytest.fixture
def sound(four_sources):
    """A diagnosis that passes every check."""
    result = json.loads((four_sources / "results" / f"{next(iter(MODELS))}.json").read_text())
    for group in (*result["splits"].values(), *result["real"].values()):
        group |= {"images": 100, "excess": group.get("excess") and interval(-5, 5)}
        if group.get("parts"):
            group["evidence"] = "generated"
            group["parts"] |= dict.fromkeys(("image", "language", "unexplained"), interval(-5, 5))
            group["divisions"]["generated"]["obstacle"] = None
    return result | {"estimator": "prediction_powered"}


def states(result, asked, study=None, right=(85, 95)):
    review = {name: {"answer_correctness": interval(*right)} for name in result["splits"]}
    found = trust.run_checks(result, asked, study, review)
    divided, others = found[:2], found[2:]
    assert [check.question.split()[4] for check in divided] == FOREIGN[:2]
    return [check.state for check in others], trust.reach_verdict(found)[0]


def test_the_verdict_follows_the_worst_check(sound, asked):
    assert states(sound, asked) == (["yes"] * 4, "yes")
    unreviewed = sound | {"estimator": "generated"}
    assert states(unreviewed, asked) == (["yes", "not known", "yes", "yes"], "not known")
    study = {"mean_absolute_error": interval(15, 25), "spearman": interval(0.8, 1)}
    assert states(sound, asked, study) == (["yes", "yes", "yes", "yes", "no"], "no")


def test_a_review_that_finds_few_answers_right_fails_its_check(sound, asked):
    assert states(sound, asked, right=(0, 20)) == (["yes", "no", "yes", "yes"], "no")


def test_a_grid_that_no_finding_rests_on_fails_no_check(sound, asked):
    sound["splits"] = {
        n: s | {"images": 3} for n, s in sound["splits"].items() if FOREIGN[2] not in n
    }
    assert states(sound, asked)[1] == "no"
    for real in sound["real"].values():
        real["evidence"] = "reweighted"
        real["divisions"]["reweighted"] = {"obstacle": None, "held": "image"}
    assert states(sound, asked) == (["yes", "yes"], "yes")


@pytest.mark.parametrize(("ends", "state"), [((2, 9), "no"), ((-1, 30), "not known")])
def test_a_wide_interval_does_not_pass_for_agreement(sound, asked, ends, state):
    sound["real"][SOURCE]["excess"] = interval(*ends)
    assert states(sound, asked) == ([state, "yes", "yes", "yes"], state)


def test_few_images_uneven_failures_and_the_writer_itself_fail(four_sources, sound, asked):
    failing = json.loads((four_sources / "results" / f"{FAILING}.json").read_text())
    assert states(failing, asked)[0][1:] == ["not known", "no", "no"]
    own = dataclasses.replace(asked, chat_models={"writer": "openai:m"})
    assert states(sound | {"model": "openai:m"}, own) == (["yes", "yes", "yes", "no"], "no")


@pytest.mark.parametrize(
    ("drop", "image", "language", "remark"),
    [
        ((20, 40), (20, 30), (0, 10), "The images cost more."),
        ((20, 40), (5, 20), (10, 25), "It is not clear which costs more."),
        ((-5, 40), (20, 30), (0, 10), "There is no clear drop."),
        ((-9, -1), (-9, -1), None, "The model does better here than at home."),
        ((20, 40), None, None, "The drop cannot be divided, since a split has too few images."),
        (None, None, None, "No drop could be measured."),
    ],
)
def test_a_remark_claims_only_what_the_intervals_show(sound, drop, image, language, remark):
    del sound["real"][SOURCE]
    parts = {"total": drop, "image": image, "language": language}
    sound["shift"]["by_source"][SOURCE] = {k: ends and interval(*ends) for k, ends in parts.items()}
    assert {g.title: g.remark for g in plots.plot_drops(sound).groups}[SOURCE] == remark


@pytest.mark.parametrize(("share", "state"), [(0.01, "yes"), (0.1, "no")])
def test_many_replies_that_were_cut_off_make_the_test_unfair(sound, asked, share, state):
    failures = {"cut_off": {"questions": int(share * len(asked.items))}}
    assert states(sound | {"failures": failures}, asked)[0][-1] == state


def test_a_new_way_of_dividing_is_shown_by_its_name_and_explained(sound, monkeypatch):
    ways = real_drop.load_ways() | {"matched": SimpleNamespace(gloss="pairs each question")}
    monkeypatch.setattr(findings, "load_ways", lambda: ways)
    real = sound["real"][SOURCE]
    real["evidence"] = "matched"
    real["parts"] |= {"image": interval(10, 20), "language": None}
    real["divisions"]["matched"] = {
        "image": interval(10, 20),
        "language": None,
        "held": None,
        "overlap": None,
        "obstacle": None,
    }
    rows = {group.title: group.rows for group in plots.plot_drops(sound).groups}[SOURCE]
    assert "the images" in rows and "the images' flaws" not in rows
    section = Section("model", "Results", diagnosis_tables.build_tables(sound))
    gallery = dict.fromkeys(("sources", "styles", "cards", "causes", "totals"), ())
    html = page.render_page("run", [section], models={}, gallery=gallery)
    assert html.count("and matched pairs each question") == 2
