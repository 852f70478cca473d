from crossvqa.report.correctness import list_split_warnings


def test_word_lists_that_remove_most_of_a_split_are_warned_of():
    removed = {"near": (10, 20), "far": (60, 75)}
    splits = {
        name: {"check": None, "removed_percent": {"ungrounded": first, "unsupported": second}}
        for name, (first, second) in removed.items()
    }
    [warning] = list_split_warnings(splits)
    assert "removed 90% in far. A `checker`" in warning
