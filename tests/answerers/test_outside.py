import re

import pytest

from crossvqa import InputError
from crossvqa.answerers.cache import CachedAnswerer
from crossvqa.answerers.chat import ChatSettings
from crossvqa.answerers.outside import OutsideAnswerer
from crossvqa.answerers.query import Query
from crossvqa.runtime.paths import Path
from crossvqa.text.answers import normalize

QUESTION = "What color is the square?"


@pytest.fixture
def queries(image, tmp_path):
    colors = ("red", "green", "red")
    return [Query("a", c, str(image(tmp_path / f"{c}.png", c)), QUESTION) for c in colors]


def test_a_vqa_model_sees_each_image(downloads, oracle, queries, tmp_path):
    answerer = CachedAnswerer("hf:Salesforce/blip-vqa-base", ChatSettings(), Path(tmp_path))
    assert answerer(queries) == ["red", "green", "red"]
    again = CachedAnswerer("hf:Salesforce/blip-vqa-base", ChatSettings(), Path(tmp_path))
    [model] = again.downloads
    assert re.fullmatch("Salesforce/blip-vqa-base@[0-9a-f]{40}", model)


def test_a_chat_model_answers_in_a_word(downloads, oracle, queries):
    whole = ChatSettings(
        processor={"do_image_splitting": False}
    )  # In tiles, an image takes a minute.
    model = OutsideAnswerer.named("hf:HuggingFaceTB/SmolVLM-256M-Instruct", whole)
    answers = model([queries[0], queries[1], queries[1]])
    assert list(map(normalize, answers)) == ["red", "green", "green"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("Salesforce/blip-vqa-base", "write flax:NAME, hf:NAME, openai:NAME or py:MODULE:FUNCTION"),
        ("py:nowhere:answer", "is it on PYTHONPATH"),
        ("py:operator:eq", "must return a list with one text for each question"),
    ],
)
def test_a_bad_spec_is_named(queries, spec, message):
    with pytest.raises(InputError, match=message):
        OutsideAnswerer.named(spec)(queries)


def test_features_alone_cannot_be_shown():
    with pytest.raises(InputError, match="image 7 of coco, which has features and no file"):
        OutsideAnswerer.named("py:operator:eq")([Query("coco", "7", None, QUESTION)])


class Parrot:
    """A chat model that repeats its prompts."""

    def __init__(self, fingerprint=None):
        self.fingerprint, self.calls = fingerprint, 0

    def reply(self, images, prompts):
        self.calls += 1
        return prompts


def test_a_function_gets_the_bare_question_and_a_chat_model_the_prompt(queries):
    assert OutsideAnswerer.named(lambda images, asked: asked)(queries) == [QUESTION] * 3
    assert OutsideAnswerer.named(Parrot())(queries)[0].startswith(f"{QUESTION}\nAnswer the")
    with pytest.raises(InputError, match="names no model"):
        OutsideAnswerer.named(Parrot)


def test_an_objects_answers_are_stored_only_under_its_fingerprint(queries, tmp_path):
    def calls(fingerprint):
        CachedAnswerer(model := Parrot(fingerprint), ChatSettings(), Path(tmp_path))(queries)
        return model.calls

    assert [calls(version) for version in (None, None, "v1", "v1", "v2")] == [1, 1, 1, 0, 1]
