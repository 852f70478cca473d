import json
import random
from statistics import fmean

import pytest
from anls import anls_score

import crossvqa
from crossvqa.metrics.accuracy import Question, mark

# {answer} is the model's, and {other} another question's.
STYLES = [
    "<think>It could be {other}. Let me look again.</think>\n{answer}",
    "Maybe {other}?\n</think>\n\n{answer}.",
    "<reasoning>Not sure, {other} perhaps.</reasoning><answer>{answer}</answer>",
    "I looked closely, and first read {other}.\n\n**Final answer:** {answer}",
    "**{answer}**",
    "The text suggests it.\n\n$\\boxed{{\\text{{{answer}}}}}$",
    '```json\n{{"reasoning": "could be {other}", "answer": "{answer}"}}\n```',
    "“{answer}”。",
    "The answer is {answer}.",
    "It is {answer}.",
    "Based on the image, it appears to be {answer}.",
    "The image shows {answer}.",
    "It's **{answer}**, as the label shows. The rest is too blurry to read.",
    "{question} {answer}",
    "I think it is {answer} because that is what is printed there.",
    "{answer}\n\nExplanation: this is printed near the top, next to {other}.",
    "At first glance it looks like {other}. Actually, it is {answer}.",
    "It is {answer}, not {other}.",
    "The text is small, and it might say {other} at a glance.\n\n{answer}",
]
WITHHELD = ["It is not {answer}.", "{answer} or {other}", "<think>It is {answer}.</think>{other}"]


@pytest.fixture(scope="module")
def llava(real_data):
    asked = {r["id"]: r for r in crossvqa.records(real_data / "scoring" / "textvqa")}
    rows = json.loads((real_data / "scoring" / "textvqa_predictions.json").read_text())
    found = [(row["answer"], asked[str(row["question_id"])]) for row in rows]
    return [(answer, Question(r["question"], tuple(r["answers"]))) for answer, r in found]


def marks(llava, style):
    return [
        mark(style.format(answer=answer, other=llava[n - 7][0], question=q.text), q, "chat")
        for n, (answer, q) in enumerate(llava)
    ]


@pytest.mark.parametrize("style", STYLES)
def test_wrapping_real_answers_neither_costs_nor_earns_a_point(llava, style):
    bare, wrapped = marks(llava, "{answer}"), marks(llava, style)
    assert abs(fmean(bare) - fmean(mark(*case, "normalized") for case in llava)) < 1
    assert abs(fmean(wrapped) - fmean(bare)) < 1
    assert fmean(now for now, then in zip(wrapped, bare, strict=True) if not then) < 1


@pytest.mark.parametrize("style", WITHHELD)
def test_an_answer_that_is_not_committed_to_earns_nothing(llava, style):
    assert fmean(marks(llava, style)) < 1


def test_anls_equals_the_anls_package(llava):
    draw = random.Random(0)
    texts = ["".join(draw.choices("abAB é", k=draw.randint(1, 8))) + "a" for _ in range(900)]
    drawn = [(texts[n], Question("", tuple(texts[n + 1 : n + 3]))) for n in range(0, 900, 3)]
    for reply, question in [*llava, *drawn]:
        # The package leaves out a similarity of exactly 0.5, which DocVQA's own scorer counts.
        expected = anls_score(reply, list(question.references), threshold=0.5 + 1e-9)
        assert mark(reply, question, "anls") == pytest.approx(100 * expected)


@pytest.mark.parametrize(
    ("rule", "reference", "right", "wrong"),
    [
        ("relaxed", "100", ["105", "95", " 100.0", "1e2"], ["105.1", "94.9", "100%", "-100", ""]),
        ("relaxed", "-2", ["-2.05"], ["2", "-2.2"]),
        ("relaxed", "0.5", ["50%", "51%"], ["50", "nan"]),
        ("relaxed", "0", ["0"], ["0.0", "0.01"]),
        ("relaxed", "Malawi", ["malawi"], ["Malawia", "Malawi."]),
        ("exact", "O+", ["O+", " O+\n"], ["o+", "O", "O+."]),
    ],
)
def test_the_published_definitions(rule, reference, right, wrong):
    found = {reply: mark(reply, Question("", (reference,)), rule) for reply in right + wrong}
    assert found == dict.fromkeys(right, 100) | dict.fromkeys(wrong, 0)


def test_chat_finds_the_answer_for_a_sources_own_rule():
    share, name = (
        Question("What is it?", (a,), (), r) for a, r in (("45", "relaxed"), ("Smith", "anls"))
    )
    replies = ("It is 46%.", "It is 50%.", "It is 45 or 50.", "It is not 45.")
    assert [mark(reply, share, "chat") for reply in replies] == [100, 0, 0, 0]
    assert (mark("It is Smyth.", name, "chat"), mark("It is Smyth.", name)) == (80, 0)
