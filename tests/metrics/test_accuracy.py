import numpy as np
import pytest

from crossvqa.metrics.published_rules import vqa_accuracy


@pytest.mark.parametrize(
    ("prediction", "reference", "votes", "expected"),
    [
        ("Black.", "black", 10, [100, 0, 100, 100]),
        ("two", "2", 10, [100, 0, 100, 100]),
        ("none", "none", 10, [100, 100, 0, 0]),
        ("t-shirt", "t-shirt", 4, [100, 100, 100, 0]),
        ("none", "none", 1, [30, 30, 0, 0]),
        ("the cat", "the cat", 4, [100, 100, 0, 0]),
    ],
)
def test_the_four_rules(prediction, reference, votes, expected):
    references = [reference] * votes + ["other"] * (10 - votes)
    rules = ("normalized", "vqa", "vqa2016", "vizwiz")
    assert [vqa_accuracy(prediction, references, rule) for rule in rules] == expected


@pytest.mark.parametrize("count", range(4, 11))
def test_equals_leaving_each_reference_out(count):
    for matches in range(count + 1):
        references = ["x"] * matches + ["y"] * (count - matches)
        rests = [references[:i] + references[i + 1 :] for i in range(count)]
        expected = 100 * np.mean([min(1, rest.count("x") / 3) for rest in rests])
        assert vqa_accuracy("x", references) == pytest.approx(expected)


def test_with_few_references_any_normalized_match_is_right():
    assert vqa_accuracy("The Cat", ["dog", "cat", "cow"], "vqa") == 100
    assert vqa_accuracy("hen", ["dog", "cat", "cow"], "vqa") == 0


@pytest.mark.parametrize("rule", ["normalized", "vqa", "vqa2016", "vizwiz"])
def test_with_few_references_nothing_matches_by_accident(rule):
    different = """-5|5  1,5|15  O+|O-  |A  The|A  ...|A  |  .5|5  -0.5|0.5  C++|C  <5|>5  A+|A  ?|!
        1/2|1-2  10²|102  5+|5"""
    same = """红色。|红色  ¡Sí!|sí  a|A  1,000|1000  3.|3  dont|don't  a.m.|am  O-.|O-  (5)|5
        +5|5  ?|?
        \N{MINUS SIGN}5|-5  लाल।|लाल  T-shirt|t_shirt  “Two”|2  STRASSE|Straße  10-11-11|10/11/11"""
    for pairs, expected in ((different, 0), (same, 100)):
        for one, other in (pair.split("|") for pair in pairs.split()):
            assert vqa_accuracy(one, [other], rule) == expected, (one, other)
            assert vqa_accuracy(other, [one], rule) == expected, (other, one)
    assert vqa_accuracy("vitamin", ["Vitamin A"], rule) == 0
