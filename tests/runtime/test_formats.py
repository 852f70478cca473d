import dataclasses
import pkgutil

import pytest

from crossvqa.data.splits import MANIFEST, Split
from crossvqa.models.generator import GeneratorConfig
from crossvqa.runtime import formats, paths, storage


@pytest.mark.parametrize(("name", "path"), formats.TYPES.items())
def test_each_stored_name_stands_for_its_class(name, path):
    assert formats.name_type(pkgutil.resolve_name(path)) == name


def test_a_run_stores_no_import_path(demo_run):
    texts = [file.read_text() for file in demo_run[0].rglob("*.json")]
    assert any('"type": "generator"' in text for text in texts)
    assert not any('"crossvqa.' in text for text in texts)


def test_a_class_can_move_without_changing_a_fingerprint(monkeypatch):
    before = storage.fingerprint(GeneratorConfig())
    monkeypatch.setattr(GeneratorConfig, "__module__", "crossvqa.elsewhere")
    monkeypatch.setitem(formats.NAMES, "crossvqa.elsewhere:GeneratorConfig", "generator")
    assert storage.fingerprint(GeneratorConfig()) == before


def test_a_users_own_class_is_stored_as_it_was(monkeypatch):
    fields = [("image_width", int, 1), ("picture_heads", int, 2)]
    mine = dataclasses.make_dataclass("Mine", fields, bases=(GeneratorConfig,), frozen=True)
    mine.__module__ = "dataclasses"
    monkeypatch.setattr(dataclasses, "Mine", mine, raising=False)
    stored = storage.describe(mine(image_mask_rate=0.5))
    assert stored["type"] == "dataclasses:Mine" and stored["picture_mask_rate"] == 0.5
    assert (stored["image_width"], stored["picture_heads"]) == (1, 2)
    assert formats.upgrade_manifest({"model": stored}) == {"model": stored}
    assert storage.rebuild(stored) == mine(image_mask_rate=0.5)


def test_a_stored_split_loses_the_correctness_that_was_not_measured_on_it(tmp_path):
    check = {"expected": {"value": 91, "low": 85, "high": 95}, "thin": False}
    storage.write_manifest((folder := paths.as_path(tmp_path)) / MANIFEST, check=check)
    assert Split(folder).manifest["check"] == {"thin": False}


def test_a_stored_config_renames_only_the_fields_that_are_ours(monkeypatch):
    fields = [("picture_heads", int, 2)]
    mine = dataclasses.make_dataclass("Mine", fields, bases=(GeneratorConfig,), frozen=True)
    monkeypatch.setattr(dataclasses, "Mine", mine, raising=False)
    stored = """import dataclasses as own
from crossvqa.pipeline import recipe
a/own.Mine.picture_mask_rate = 0.5
own.Mine.picture_heads = 3
NAME = 'max_pictures = 2'
"""
    today = stored.replace("pipeline", "config").replace("picture_mask", "image_mask")
    assert formats.upgrade_config(stored, "config.gin") == today
