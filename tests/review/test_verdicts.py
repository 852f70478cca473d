import socket

import pytest

from crossvqa import InputError
from crossvqa.review.verdicts import Consensus, Verdict, VerdictStore, normalize_reviewer
from crossvqa.runtime.paths import Path


@pytest.mark.parametrize(
    ("correct", "answer", "truth"),
    [
        ("no", "Green", ["green"]),
        ("", "green", ["green"]),
        ("no", "unanswerable", ["unanswerable"]),
        ("no", "can", ["can"]),
        ("no", "-5", ["-5"]),
        ("no", "O+", ["o+"]),
        ("no", "A", ["a"]),
        ("no", "...", []),
        ("cannot tell", "green", []),
        *(("no", doubt, []) for doubt in ("can't tell", "Can\u2019t tell.", "cant tell", "??")),
        *(("no", doubt, []) for doubt in ("I cannot tell", "not sure", "I don't know", "N/A")),
    ],
)
def test_only_an_answer_that_is_meant_becomes_the_truth(correct, answer, truth):
    assert (
        Consensus.from_verdicts(["red"], [Verdict("q", "a", "yes", correct, answer)]).answers
        == truth
    )


def test_a_name_keeps_its_joiners_and_loses_other_invisible_marks():
    assert normalize_reviewer("\u200fA\u200cb\u200b ") == "a\u200cb"
    for name in ("\u200c \u200d", "a\x00"):
        with pytest.raises(InputError):
            normalize_reviewer(name)


def test_a_refused_command_changes_nothing(cli, old_run, tmp_path):
    store = VerdictStore(Path(old_run.run))
    before = store.read_settings(), store.read_verdicts()
    changes = ["review", old_run.run, "--sample=3", "--reviewers=7", "--blind"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in cli(*changes, f"--port={taken.getsockname()[1]}")[2]
    (file := tmp_path / "v.csv").write_text(
        f"id,reviewer,relevant,correct,answer\n{before[1][0].id},new,no,,"
    )
    assert "may hold verdicts" in cli(*changes, "--verdicts", file, "--export", file)[2]
    assert (store.read_settings(), store.read_verdicts()) == before
