import json

import pytest

from crossvqa import InputError
from crossvqa.text.english.categories import CATEGORIES, categorize, read_category_map
from crossvqa.text.english.grammar import restore_capitals
from crossvqa.text.questions import join_pair, split_pair
from crossvqa.text.vocabulary import TrainingText, Vocabulary, VocabularySizes, train_vocabulary

TEXTS = [
    TrainingText("shop", "What is on the table?", ["laptop", "computer"]),
    TrainingText("shop", "What brand is this?", ["acme"], "brand"),
    TrainingText("log", "¿Qué es esto? 这是什么"),
    TrainingText(None, "A giraffe in a field."),
]


@pytest.fixture(scope="module")
def vocabulary():
    return train_vocabulary(TEXTS, VocabularySizes(pieces=60), {})


def test_lists_come_from_the_text(vocabulary):
    assert vocabulary.styles == ["log", "shop"]
    assert vocabulary.answers == ["acme", "laptop"]
    assert {"table", "giraffe", "laptop"} <= set(vocabulary.labels)
    assert vocabulary.pair_counts["shop"]["what is"] == {"laptop": 1}
    assert vocabulary.category("acme") == "brand"
    assert vocabulary.categories == [*CATEGORIES, "brand"]


def test_a_pair_survives_tokens_and_a_users_delimiter_stays_out(vocabulary):
    [tokens] = vocabulary.encode([join_pair("¿Qué es<sep>这?", ["laptop", "acme"])], 64)
    assert split_pair(vocabulary.decode(tokens)) == ("¿qué es 这?", ["laptop", "acme"])


def test_tokens_without_text_decode_to_nothing(vocabulary):
    assert vocabulary.decode([5, 2, 1]) == vocabulary.decode([5, 10_000, 1]) == ""


def test_the_same_text_gives_the_same_vocabulary_on_disk(vocabulary, tmp_path):
    train_vocabulary(TEXTS[::-1], VocabularySizes(pieces=60), {}).save(tmp_path / "v")
    assert Vocabulary.load(tmp_path / "v").fingerprint == vocabulary.fingerprint


def test_a_capital_never_changes_a_word():
    assert restore_capitals("hi. what am i holding?") == "Hi. What am I holding?"


def test_the_rule_reaches_all_sixteen_categories():
    examples = """12, yes, on plate, oak, sunset, red and white, stripes, frisbee, sky, tomatoes,
        oval, nothing, living room, zebras, downhill, playing wii"""
    assert tuple(categorize(answer.strip()) for answer in examples.split(",")) == CATEGORIES


@pytest.mark.parametrize("entries", [{"Garment": ["T-shirt"]}, {"T-shirt": "garment"}])
def test_a_users_map_wins_over_the_rule(entries, tmp_path):
    (tmp_path / "map.json").write_text(json.dumps(entries))
    user_map = read_category_map(tmp_path / "map.json")
    assert [categorize(a, user_map) for a in ("t shirt", "red")] == ["garment", "color"]


def test_a_bad_map_is_named(tmp_path):
    (tmp_path / "map.json").write_text('{"color": 3}')
    with pytest.raises(InputError, match=r"map\.json: 'color'"):
        read_category_map(tmp_path / "map.json")
