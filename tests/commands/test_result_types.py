"""Each result has the keys and types that it is declared to, as typeguard sees it."""

import json
import typing

import pytest
import typeguard

import crossvqa
from crossvqa.commands import result_types

pytestmark = pytest.mark.slow


def call(function, *arguments, **options):
    result, hint = function(*arguments, **options), typing.get_type_hints(function)["return"]
    if isinstance(result, typing.Iterator):
        result, hint = list(result), list[typing.get_args(hint)[0]]
    every = typeguard.CollectionCheckStrategy.ALL_ITEMS
    typeguard.check_type(result, hint, collection_check_strategy=every)
    assert isinstance(result, dict | list) and json.dumps(result)
    return result


def test_results_are_dicts_of_the_declared_shape(old_run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # METEOR would start Java.
    run, scenes = old_run.run, old_run.run / "scenes"
    summary = call(crossvqa.demo, run, gin_bindings=old_run.settings)
    call(crossvqa.diagnose, run, model="classifier", interval=5)
    call(crossvqa.diagnose, sources={"a": scenes / "clean"}, model=lambda images, asked: asked)
    judged = dict(
        model=lambda images, asked: asked, judge=lambda images, asked: ["no"] * len(asked)
    )
    call(crossvqa.diagnose, sources={"a": scenes / "clean"}, **judged)
    dry_run = crossvqa.diagnose(run, home="clean", dry_run=True, **judged)
    typeguard.check_type(dry_run, result_types.DryRun)
    call(crossvqa.review_splits, run, serve=False)
    call(crossvqa.Asker(run).ask, scenes / "night/val/00000.png")
    call(crossvqa.generate, run, {"new": scenes / "night"}, tmp_path / "more")
    call(crossvqa.prepare, {"a": scenes / "night"}, tmp_path / "data", recipe="demo")
    call(crossvqa.launch, "v4-8", ["job"], dry_run=True)
    call(crossvqa.plan, "v4-8", ["models/tagger_tiny.gin"])
    for function in (crossvqa.inspect, crossvqa.polarize, crossvqa.records):
        call(function, scenes / "clean")
    split = run / "splits" / next(iter(summary["splits"]))
    rows = [{"id": r["id"], "answer": "red"} for r in call(crossvqa.records, split)]
    (tmp_path / "p.json").write_text(json.dumps(rows))
    call(crossvqa.score, split, tmp_path / "p.json")
    call(crossvqa.score_text, scenes / "clean", split)
