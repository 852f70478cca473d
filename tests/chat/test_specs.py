"""A back end is one file and one entry of the table."""

import sys

import pytest

import crossvqa
from crossvqa import InputError
from crossvqa.chat import specs
from crossvqa.chat.interface import ChatSettings
from crossvqa.generation.settings import Generation
from crossvqa.runtime import hub

BACKEND = """
from crossvqa.chat.interface import Backend, Reply

asked = []


class Constant(Backend):
    def __init__(self, answer):
        self.answer = answer

    def complete(self, images, requests):
        asked.extend(requests)
        return [Reply.of(self.answer) for _ in requests]


def load(name, settings):
    return Constant(name)
"""
IDENTIFY = "\ndef identify(name, settings):\n    return name\n"


@pytest.fixture
def add_backend(tmp_path, monkeypatch):
    def add(code):
        (tmp_path / "constant_backend.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setitem(specs.BACKENDS, "constant", specs.BackendKind("constant_backend"))

    yield add
    sys.modules.pop("constant_backend", None)


@pytest.mark.parametrize(("code", "calls"), [(BACKEND, 4), (BACKEND + IDENTIFY, 2)], ids=["", "id"])
def test_a_new_back_end_is_diagnosed_and_cached_once_identified(
    add_backend, cache, image, tmp_path, code, calls
):
    add_backend(code)
    assert specs.is_spec("constant:red") and not specs.can_continue("constant:red")
    assert "constant_backend" not in sys.modules
    rows = [f"{image(tmp_path / f'{c}.png', c)},What color is it?,{c}" for c in ("red", "green")]
    (table := tmp_path / "questions.csv").write_text("\n".join(["image,question,answer", *rows]))
    for _ in range(2):
        result = crossvqa.diagnose(sources={"home": table}, model="constant:red")
        assert result["real"]["home"]["accuracy"]["value"] == 50
    assert len(sys.modules["constant_backend"].asked) == calls


def test_a_back_end_whose_libraries_are_missing_names_its_extra(monkeypatch):
    monkeypatch.setitem(specs.BACKENDS, "new", specs.BackendKind(".absent", extra="new"))
    with pytest.raises(InputError, match="new:model needs crossvqa's `new` extra"):
        specs.load_backend("new:model", ChatSettings())


def test_the_table_loads_no_back_end(python):
    program = (
        "import sys; from crossvqa.chat import specs\n"
        "print(specs.SPECS, {'jax', 'torch', 'openai', 'PIL'} & set(sys.modules))"
    )
    said = python("-c", program).stdout.strip()
    assert said == f"{specs.SPECS} set()"


def test_only_a_local_back_end_claims_a_download(monkeypatch, tmp_path):
    (snapshot := tmp_path / "abc").mkdir()
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: snapshot)
    monkeypatch.setitem(specs.BACKENDS, "new", specs.BackendKind("new", is_local=True))
    hub.identify("a/claimed", "")
    for prefix in ("flax", "hf", "new"):
        assert specs.list_downloads([f"{prefix}:a/claimed", None, [3]]) == ["a/claimed@abc"]
    assert specs.list_downloads(["openai:a/claimed"]) == []


def test_only_a_flax_model_that_writes_splits_skips_enlarging_an_image():
    settings = Generation(writer="flax:a/b", filter_model="hf:a/b")
    for role, more in dict(writer={"do_resize": False}, filter_model={}).items():
        assert settings.build_chat_settings(role).processor == {"do_image_splitting": False} | more
    assert settings.build_chat_settings("checker") == settings.build_chat_settings("writer")
