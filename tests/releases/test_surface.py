"""Every name, argument, flag, route and gin file that a release offered still works."""

import dataclasses
import json
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
from releases import record_surface

import crossvqa
import crossvqa.tasks
from crossvqa.cli.main import _parser
from crossvqa.config import settings
from crossvqa.runtime import paths

FILES = sorted(Path(__file__).parent.glob("*/surface.json"))
POSITIONAL = "POSITIONAL_OR_KEYWORD"
# None still means the earlier default, but for the cases in CHANGELOG.md.
NOW_OPTIONAL = {
    ("crossvqa:diagnose", "rule"): "diagnose --rule",
    ("crossvqa:score", "rule"): "score --rule",
    ("crossvqa:review_splits", "blind"): "review --blind",
}


@pytest.fixture(scope="module", params=FILES, ids=lambda file: file.parent.name)
def surface(request):
    return json.loads(request.param.read_text())


def test_both_packages_list_what_they_did(surface):
    for package in (crossvqa, crossvqa.tasks):
        then = {re.sub(r".*:|\..*", "", n) for n in surface["names"] if f"{package.__name__}:" in n}
        assert then and then <= set(package.__all__)


def test_each_name_takes_the_arguments_that_it_did(surface):
    for name, then in surface["names"].items():
        found = pkgutil.resolve_name(name)
        if then is None:
            continue
        now = record_surface.arguments(found)
        defaults = {argument: default for argument, _, default in now}
        for place, (argument, kind, default) in enumerate(then):
            assert argument in defaults, f"{name} lacks {argument}"
            # A renamed argument keeps its place and default under the new name.
            current = argument.replace("picture", "image")
            current = current if current in defaults else argument
            if kind == POSITIONAL:
                assert now[place][:2] == [current, kind], name
            if (name, argument) in NOW_OPTIONAL:
                assert defaults[current] == "None"
            elif default not in ("required", "?"):
                assert defaults[current] == default, f"{name}: {argument}"
            assert default == "required" or defaults[current] != "required"
        known = {argument.replace("picture", "image") for argument, *_ in then}
        required = {
            argument.replace("picture", "image") for argument, _, d in now if d == "required"
        }
        assert required <= known, name


def test_every_flag_route_and_task_is_there(surface):
    import seqio

    now = record_surface.flags()
    optional = {flag: ["None", *surface["flags"][flag][1:]] for flag in NOW_OPTIONAL.values()}
    assert {flag: now.get(flag) for flag in surface["flags"]} == surface["flags"] | optional
    assert [f for f, (*_, needed) in now.items() if needed and f not in surface["flags"]] == []
    assert set(surface["routes"]) <= set(record_surface.routes())
    assert [seqio.get_mixture_or_task(name).name for name in surface["tasks"]] == surface["tasks"]


def test_every_gin_name_binds_each_of_its_fields(surface):
    for name in surface["gin_names"]:
        module, _, kind = name.partition(":")
        assert dataclasses.is_dataclass(pkgutil.resolve_name(name))
        lines = ["from __gin__ import dynamic_registration", f"import {module}"]
        fields = [field for field, *_ in surface["names"][name]]
        lines += [f"{module}.{kind}.{field} = {1000 + n}" for n, field in enumerate(fields)]
        text = settings.as_text([], lines, [])
        assert all(f" = {1000 + n}\n" in text for n in range(len(fields))), name


def test_a_users_copies_of_the_gin_files_still_load(surface, tmp_path):
    for name, text in surface["gin_files"].items():
        assert (settings.PACKAGED / name).is_file()
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in surface["gin_files"]:
        assert "import" in settings.as_text([tmp_path / name], [], [tmp_path])
    files = ["models/vilbert_small.gin", "runs/pretrain.gin"]
    plans = [crossvqa.plan("v4-8", files, gin_search_paths=paths) for paths in ([tmp_path], [])]
    assert plans[0] == plans[1] and plans[0]["pictures_on_devices"] > 0


def test_old_names_reach_the_new_ones(image, tmp_path):
    import crossvqa.builders
    from crossvqa.data.listing import Listing
    from crossvqa.data.store import RowLayout
    from crossvqa.scenes.sources import Scenes

    assert Scenes(train_pictures=3) == dataclasses.replace(Scenes(), train_pictures=3) == Scenes(3)
    file, listing = image(tmp_path / "a.png"), Listing(paths.as_path(tmp_path), {})
    assert str(listing.find_picture("a.png", listing.pictures()[0])) == str(file)
    assert RowLayout(1, 1).unpack(np.ones((1, 8)))["has_picture"].tolist() == [True]
    assert crossvqa.builders.CrossvqaVqa2.name == "crossvqa_vqa2"
    given = _parser().parse_args(["diagnose", "--max_pictures=3"])
    assert given.max_images == 3
