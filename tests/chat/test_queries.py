import re

import pytest

from crossvqa import InputError
from crossvqa.chat import specs
from crossvqa.chat.cache import CachedModel
from crossvqa.chat.interface import ONE_TILE, ChatSettings
from crossvqa.chat.queries import ModelUnderTest, Query
from crossvqa.runtime.paths import Path
from crossvqa.text.answers import normalize

QUESTION = "What color is the square?"


@pytest.fixture
def queries(image, tmp_path):
    colors = ("red", "green", "red")
    return [Query("a", c, str(image(tmp_path / f"{c}.png", c)), QUESTION) for c in colors]


def under_test(spec, cache=None, **settings):
    return ModelUnderTest(CachedModel(spec, ChatSettings(**settings), cache and Path(cache)))


def test_a_vqa_model_sees_each_image_and_is_known_by_its_commit(
    downloads, oracle, queries, tmp_path
):
    answerer = under_test(spec := "hf:Salesforce/blip-vqa-base", tmp_path)
    assert answerer(queries) == ["red", "green", "red"]
    answerer.model.finish()
    assert not under_test(spec, tmp_path).list_uncached(queries)
    [model] = specs.list_downloads([spec])
    assert re.fullmatch("Salesforce/blip-vqa-base@[0-9a-f]{40}", model)


def test_a_chat_model_answers_in_a_word(downloads, oracle, queries):
    answers = under_test("hf:HuggingFaceTB/SmolVLM-256M-Instruct", processor=ONE_TILE)(
        [queries[0], queries[1], queries[1]]
    )
    assert list(map(normalize, answers)) == ["red", "green", "green"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            "Salesforce/blip-vqa-base",
            "write flax:NAME, hf:NAME, vllm:NAME, openai:NAME or py:MODULE:FUNCTION",
        ),
        ("py:nowhere:answer", "is it on PYTHONPATH"),
        ("py:operator:eq", "must return a list with one text for each question"),
    ],
)
def test_a_bad_spec_is_named(queries, spec, message):
    with pytest.raises(InputError, match=message):
        under_test(spec)(queries)


def test_features_alone_cannot_be_shown():
    answerer = under_test("py:operator:eq")
    assert answerer([query := Query("coco", "7", None, QUESTION)]) == [None]
    assert "image 7 of coco, which has features and no file" in answerer.replies[query].cause


class Parrot:
    """A chat model that repeats its prompts."""

    def __init__(self, fingerprint=None):
        self.fingerprint, self.calls = fingerprint, 0

    def reply(self, images, prompts):
        self.calls += 1
        return prompts


def test_a_function_gets_the_bare_question_and_a_chat_model_the_prompt(queries):
    assert under_test(lambda images, asked: asked)(queries) == [QUESTION] * 3
    assert under_test(Parrot())(queries)[0].startswith(f"{QUESTION}\nAnswer the")
    with pytest.raises(InputError, match="names no model"):
        under_test(Parrot)(queries)


def test_a_line_that_a_kill_cut_costs_only_its_own_reply(queries, tmp_path):
    under_test(Parrot("v1"), tmp_path)(queries)
    [file] = tmp_path.glob("*.jsonl")
    file.write_bytes(file.read_bytes()[:-9])
    assert len(under_test(Parrot("v1"), tmp_path).list_uncached(queries)) == 1


def test_an_objects_answers_outlast_a_job_only_under_its_fingerprint(queries, tmp_path):
    def calls(fingerprint):
        (answerer := under_test(model := Parrot(fingerprint), tmp_path))(queries)
        answerer.model.finish()
        return model.calls

    assert [calls(version) for version in (None, None, "v1", "v1", "v2")] == [1, 1, 1, 0, 1]
