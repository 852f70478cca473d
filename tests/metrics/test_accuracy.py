import numpy as np
import pytest

from crossvqa.metrics.accuracy import vqa_accuracy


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
