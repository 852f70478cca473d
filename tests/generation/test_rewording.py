"""Rewording, the mix of answers, borrowed unanswerable questions, and a writer's twins."""

from collections import Counter

import pytest

from crossvqa import Candidate, Example, SourceImage
from crossvqa.answerers.chat import Reply
from crossvqa.answerers.replies import BLANK
from crossvqa.generation.filters.chosen import Filters
from crossvqa.generation.filters.meaning import MeaningFilter
from crossvqa.generation.filters.mix import in_proportion
from crossvqa.generation.grid import screened
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import styles_of
from crossvqa.generation.twins import TwinWriter
from crossvqa.generation.writers.rewording import RewordingWriter, answered_questions
from crossvqa.generation.writers.unanswerable import borrowed_unanswerable
from crossvqa.text.polar.twins import Open, polarize

IMAGE = SourceImage("far", "a", None, "key")


class Local:
    """Stands for a `CachedModel` that can be started on an opening."""

    can_continue = True

    def __init__(self, reply):
        self.reply, self.asked = reply, []

    def ask(self, asked, purpose):
        self.asked += asked
        return [self.reply(image, request) for image, request in asked]


def examples(*pairs):
    return [Example(str(n), "a", None, q, tuple(a.split("|"))) for n, (q, a) in enumerate(pairs)]


def style(*pairs):
    return styles_of({"s": examples(*pairs)})[0]


@pytest.mark.parametrize(
    ("original", "reworded", "is_kept"),
    [
        ("What color is the bus?", "Can you tell me the color of this bus, what is it?", True),
        ("Is the skull fractured?", "Is there a fracture in the skull?", True),
        ("What is this?", "what is this", False),
        ("What is this card?", "Where is this card?", False),
        ("Is there a mass in the left lung?", "Is there a mass in the lung?", False),
        ("Is it hyperdense?", "Is this hyperintense?", False),
        ("What was it in 2019?", "What is it in 2018?", False),
        ("What is the animal eating?", "What are the animals eating?", False),
        ("Is it raining?", "Isn't it raining?", False),
    ],
)
def test_a_local_rewording_must_keep_every_subject(original, reworded, is_kept):
    candidate = Candidate(IMAGE, reworded, "a", output=reworded, original=("far/0", original))
    assert (MeaningFilter(Local(None)).reject([candidate], style()) == [None]) == is_kept


def test_a_started_model_gets_openings_that_fit_and_sees_no_image_or_answer():
    own = examples(("What is the bus?", "old|red|red"), ("What is the date?", "unanswerable"))
    asks = ["Please tell me {}", "Where is {}", "What is {}", "What's in {}"]
    polite = style(*((text.format(n), "x") for text in asks for n in "xyz"), ("Is it on?", "no"))
    ends = {"Please tell me": " what the bus is.", "What's in": " the bus or the"}
    model = Local(lambda _, request: Reply(request.start + ends[request.start]))
    writer = RewordingWriter(model, Generation(), answered_questions(own, {"a": IMAGE}))
    records = screened(writer, Filters([MeaningFilter(model)]), [IMAGE], polite)
    [kept] = [record for record in records if "reason" not in record]
    assert (kept["question"], kept["original_id"]) == ("Please tell me what the bus is.", "far/0")
    assert kept["answers"] == ["red", "red", "old"]
    assert {record.get("reason") for record in records} <= {None, "unfinished"}
    assert all(image is BLANK and "red" not in asked.prompt for image, asked in model.asked)


def test_a_question_that_cannot_be_reworded_stays_only_if_the_style_begins_so():
    own = examples(("What is the bus?", "red"), ("Describe the bus.", "red"))
    model = Local(lambda _, request: Reply(f"{request.start} a dog?"))
    writer = RewordingWriter(model, Generation(), answered_questions(own, {"a": IMAGE}))
    asks = style(("What is it?", "x"), ("Please tell me.", "x"))
    records = screened(writer, Filters([MeaningFilter(model)]), [IMAGE], asks)
    assert [r["question"] for r in records if "reason" not in r] == ["What is the bus?"]


@pytest.mark.parametrize(("opens", "others"), [(30, 25), (0, 39)])
def test_other_answers_are_trimmed_to_their_share_beside_the_open_ones(opens, others):
    answers = ["cat"] * opens + ["yes", "no", "2"] * others
    records = [{"image_id": str(n), "question": "?", "answers": [a]} for n, a in enumerate(answers)]
    found = in_proportion(records, {"open": 0.5, "yes": 0.15, "no": 0.05, "count": 0.3})
    kept = Counter(record["answers"][0] for record in found if "reason" not in record)
    assert kept == Counter({"cat": opens, "yes": 6, "no": 6, "2": 18})
    assert in_proportion(records, {}) == records


def test_unanswerable_questions_are_borrowed_only_for_images_that_lack_their_subject():
    unsure = [("Is the tag torn?", "unanswerable|unanswerable|yes")] * 2
    sure = [
        (f"What does {thing} {n} say?", "unanswerable") for thing in ("cup", "sign") for n in "xyz"
    ]
    blind = style(*sure, *unsure, *[("What is this?", "unanswerable")] * 4, *[("Why?", "so")] * 12)
    images = [SourceImage("far", str(n), None, str(n)) for n in range(12)]

    def score(image, request):
        return Reply(request.start, -9 * (image is not BLANK and "cup" not in request.start))

    kept = [Candidate(images[0], "Why?", answer) for answer in ["so"] * 10 + ["Unanswerable"] * 2]
    found = borrowed_unanswerable(Local(score), images, blind, kept, 0)
    assert len({one.image for one in found}) == len(found) == 8
    assert all("sign" in one.question and one.answer == "unanswerable" for one in found)


def test_a_users_filter_sees_the_borrowed_questions():
    class NoSigns:
        name = "signs"

        def reject(self, candidates, style):
            return ["private" if "sign" in one.question else None for one in candidates]

    blind = style(("What does my sign say?", "unanswerable"), ("What is the bus?", "red"))
    model = Local(lambda image, request: Reply("?", -9 * (image is not BLANK)))
    answered = answered_questions(examples(("What is the bus?", "red")), {"a": IMAGE})
    writer = RewordingWriter(model, Generation(), answered)
    found = screened(writer, Filters(own=[NoSigns()]), [IMAGE], blind)
    assert [(r["reason"], r["why"]) for r in found if "sign" in r["question"]] == [
        ("signs", "private")
    ]


def test_a_writer_makes_the_twins_that_no_rule_can():
    asked = [
        Open("1", "a", "Why is the boy crying?", ["hunger"]),
        Open("2", "b", "Why is the road wet?", ["rain"]),
        Open("3", "c", "Why is the shop shut?", ["unanswerable"]),
        Open("4", "d", "What color is the bus?", ["red"]),
    ]
    texts = {"boy crying": "Is the boy crying because of hunger?"}

    def write(_, request):
        if request.prompt.startswith("Someone asked"):  # Its first guess is the answer again.
            return Reply(f"{request.start} {'pain' if request.seed else 'Hunger'}.")
        last = request.prompt.splitlines()[-1]
        return Reply(next((t for key, t in texts.items() if key in last), "Is rain a colour?"))

    twins, skipped = polarize(asked, TwinWriter(Local(write)))
    assert twins["1"] == (texts["boy crying"], "Is the boy crying because of pain?")
    assert set(twins) == {"1", "4"} and skipped == {"no rule for the question": 2}
    assert set(polarize(asked)[0]) == {"4"}
