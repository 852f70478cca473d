import pytest

from crossvqa import InputError
from crossvqa.evaluation.answerers import Query
from crossvqa.evaluation.outside import Asking, OutsideAnswerer
from crossvqa.text.answers import normalize

QUESTION = "What color is the square?"


@pytest.fixture
def queries(picture, tmp_path):
    colors = ("red", "green", "red")
    return [Query("a", c, str(picture(tmp_path / f"{c}.png", c)), QUESTION) for c in colors]


def test_a_vqa_model_sees_each_picture(downloads, oracle, queries):
    answers = OutsideAnswerer.named("hf:Salesforce/blip-vqa-base")(queries)
    assert answers == ["red", "green", "red"]


def test_a_chat_model_answers_in_a_word(downloads, oracle, queries):
    whole = Asking(processor={"do_image_splitting": False})  # In tiles, a picture takes a minute.
    model = OutsideAnswerer.named("hf:HuggingFaceTB/SmolVLM-256M-Instruct", whole)
    answers = model([queries[0], queries[1], queries[1]])
    assert list(map(normalize, answers)) == ["red", "green", "green"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("Salesforce/blip-vqa-base", "write hf:NAME, openai:NAME or py:MODULE:FUNCTION"),
        ("py:nowhere:answer", "is it on PYTHONPATH"),
        ("py:operator:eq", "must return a list with one text for each question"),
    ],
)
def test_a_bad_spec_is_named(queries, spec, message):
    with pytest.raises(InputError, match=message):
        OutsideAnswerer.named(spec)(queries)


def test_features_alone_cannot_be_shown():
    with pytest.raises(InputError, match="picture 7 of coco, which has features and no file"):
        OutsideAnswerer.named("py:operator:eq")([Query("coco", "7", None, QUESTION)])
