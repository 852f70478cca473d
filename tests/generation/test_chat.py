import math
import random

import pytest

from crossvqa import Candidate, Example, SourceImage
from crossvqa.chat.interface import Reply
from crossvqa.generation.filters.checker import QuestionFilter, sample_human_questions
from crossvqa.generation.filters.wording import StyleFilter, find_form_fault
from crossvqa.generation.screening import Filters
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import build_styles
from crossvqa.generation.writers.chat import ChatWriter, empty_if_senseless
from crossvqa.text.questions import find_openings

IMAGE = SourceImage("far", "a", None, "a")
GOOD = '{"question": "Why?", "answer": "So."}'


def styles(**questions):
    return build_styles(
        {
            name: [Example(str(n), "", None, text) for n, text in enumerate(own)]
            for name, own in questions.items()
        }
    )


class Scripted:
    """Stands for a `CachedModel`."""

    def __init__(self, reply, can_continue=False):
        self.reply, self.can_continue = reply, can_continue

    def ask(self, asked, purpose):
        return [self.reply(image, request) for image, request in asked]


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        (f"Sure!\n```json\n[{GOOD},\n{GOOD}]\n```", [("Why?", "So")] * 2),
        (f'{{"pairs": [{GOOD}]}}', [("Why?", "So")]),
        ('{"Question": "What is {x}?", "Answer": 1.50}', [("What is {x}?", "1.50")]),
        ('{"question": "Is it \\"on\\"?", "answer": false}', [('Is it "on"?', "no")]),
        (f'{{"question": "Who?"}}\n{GOOD}\n{{"question": "Whe', [None, ("Why?", "So")]),
        ('{"question": ["Who?"], "answer": "a"} {"question": "Who?", "answer": null}', [None] * 2),
        ('{"question": "\\ud83d?", "answer": "a"}', [None]),
        ("I cannot help with that.", [None]),
        ('{"' * 50_000, [None]),
        (GOOD * 50, [("Why?", "So")] * 6),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_part_of_a_reply_costs_one_candidate(text, pairs):
    writer = ChatWriter(Scripted(lambda *_: Reply(text)), Generation())
    found = writer.write_turn([IMAGE], *styles(s=["Why so?"]), 0)
    assert [None if find_form_fault(c) else (c.question, *c.answers) for c in found] == pairs


def test_a_started_model_gets_the_styles_openings_in_their_proportions():
    asked = [f"How many {n}?" for n in range(75)] + [f"Read the {n}." for n in range(25)]
    model = Scripted(lambda _, request: Reply(f"{request.start} signs.", -1), can_continue=True)
    found = ChatWriter(model, Generation(questions_per_image=400)).write_turn(
        [IMAGE], *styles(s=asked), 0
    )
    whole = [c.question for c in found if math.isfinite(c.score)]
    assert set(whole) == {"Read the signs."}  # A question of the other kind must end with "?".
    assert len(whole) == pytest.approx(100, abs=20)


@pytest.mark.parametrize(
    ("rest", "is_cut_off", "question"),
    [
        (" on the wall.", False, "what is on the wall."),
        (" on the wall", False, "what is on the wall"),
        (" on the wall?", False, "what is on the wall?"),
        (" 3.5 m long. The wall is", True, "what is 3.5 m long."),
        (" on the wall by the", True, None),
    ],
)
def test_a_style_without_question_marks_needs_none(rest, is_cut_off, question):
    model = Scripted(lambda _, r: Reply.of(r.start + rest, -1, is_cut_off), can_continue=True)
    [found] = ChatWriter(model, Generation(questions_per_image=1)).write_turn(
        [IMAGE], *styles(s=["what is this"]), 0
    )
    assert (None if find_form_fault(found, needs_answer=False) else found.question) == question


def test_openings_in_other_scripts():
    asked = ["¿De qué color es?", "这是什么颜色", "这是什么动物", "这是什么地方", "Why?", "?"]
    assert find_openings(asked) == ["¿De qué", *["这是什么"] * 3, "", ""]
    assert find_openings(["What is this?"] * 3) == ["What is this"] * 3


def test_a_question_must_gain_from_its_image_unless_people_ask_it_of_many():
    gains = {"Is the cat asleep?": 6, "Is the dog asleep?": 0, "What is it?": 0, "Any mass?": -9}

    def score(image, request):
        return Reply(request.start, -20 + gains[request.start] * (image is IMAGE))

    [style] = styles(s=["what is it", "Any mass?"] * 3)
    candidates = [Candidate(IMAGE, question, "a") for question in gains]
    reasons = QuestionFilter(Scripted(score, can_continue=True)).reject(candidates, style)
    assert [reason is None for reason in reasons] == [True, False, True, False]


def test_only_a_question_of_another_style_is_off_style():
    terse, polite = both = styles(
        terse=[f"How many {n} are there?" for n in range(30)],
        polite=[f"Could you please read {n}?" for n in range(30)],
    )
    asked = [Candidate(IMAGE, text, "a") for text in ("How many cats?", "Please read it", "Zebra?")]
    assert StyleFilter(both).reject(asked, terse) == [
        None,
        "it reads more like the style polite",
        None,
    ]
    assert StyleFilter([polite]).reject(asked, polite) == [None] * 3


def test_two_halves_of_one_style_lose_few_questions():
    draw = random.Random(0).choices
    texts = [" ".join(map(str, draw(range(300), k=6))) for _ in range(1500)]
    halves = styles(a=texts[:500], b=texts[500:1000])
    reasons = StyleFilter(halves).reject(
        [Candidate(IMAGE, t, "a") for t in texts[1000:]], halves[0]
    )
    assert 0.9 < reasons.count(None) / 500 < 1


def test_calibration_takes_held_out_questions_first_and_no_unreadable_image(
    tmp_path, image, caplog
):
    parts = {"a": "train", "b": "val", "c": "val", "d": "train"}
    images = {n: SourceImage("s", n, str(image(tmp_path / f"{n}.png")), n) for n in parts}
    (tmp_path / "c.png").write_text("cut")
    examples = [
        Example(n, n, None, "Why?", ("so",) * (n != "d"), part) for n, part in parts.items()
    ]
    assert [c.image.id for c in sample_human_questions(examples, images, 9)] == ["b", "a"]
    assert "s: the checker is calibrated without c" in caplog.text


@pytest.mark.parametrize(("unsuited", "left"), [(18, 1), (19, 0)])
def test_a_split_in_which_few_questions_made_sense_is_emptied(unsuited, left):
    pair = {"question": "Why?", "answers": ["so"]}
    records = [pair, pair | {"reason": "doubted"}, *[pair | {"reason": "unsuited"}] * unsuited]
    assert sum("reason" not in record for record in empty_if_senseless(records)) == left


@pytest.mark.parametrize(("organs", "outcome"), [(1, None), (9, [])])
def test_a_model_that_scores_text_tries_a_style_by_its_real_questions(organs, outcome):
    def score(image, request):
        return Reply(request.start, -20 - 9 * (image is IMAGE and "organ" in request.start))

    writer = ChatWriter(Scripted(score, can_continue=True), Generation())
    [style] = styles(s=["What is it?", *["Which organ?"] * organs])
    assert writer.try_style([IMAGE], style, Filters()) == outcome
