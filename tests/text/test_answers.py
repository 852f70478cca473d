import pytest

from crossvqa.text.answers import normalize, rank_answers


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("1,000", "1000"),
        ("1,000 t-shirts", "1000 tshirts"),
        ("t-shirt", "t shirt"),
        ("t-shirt - red", "tshirt red"),
        ("3.5", "3.5"),
        (".5", ".5"),
        ("10:30", "10:30"),
        ("eleven", "eleven"),
        ("3.", "3"),
        ("a.m.", "am"),
        ("1/2", "1 2"),
        ("dont", "don't"),
        ("couldnt've", "couldn't've"),
        ("Im", "im"),
        ("shes", "shes"),
        ("no one", "no 1"),
        ("vitamin a", "vitamin"),
        ("None\t", "0"),
    ],
)
def test_normalizes_as_the_official_scorer_does(answer, expected):
    assert normalize(answer) == expected


def test_ranking_pools_spellings_and_drops_blanks():
    assert rank_answers(["cat", "", "T-shirt", "t shirt", " "]) == ["t shirt", "cat"]
