"""The mix of answers, borrowed unanswerable questions, and a writer's twins."""

from collections import Counter

import pytest

from crossvqa import Candidate, Example, SourceImage
from crossvqa.chat.interface import Reply
from crossvqa.generation.filters.balance import match_answer_mix
from crossvqa.generation.images import BLANK
from crossvqa.generation.screening import Filters
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import build_styles
from crossvqa.generation.twins import TwinWriter
from crossvqa.generation.writers.chat import ChatWriter
from crossvqa.text.english.polar_twins import OpenQuestion, polarize

IMAGE = SourceImage("far", "a", None, "key")


class Local:
    """Stands for a `CachedModel` that can be started on an opening."""

    can_continue = True

    def __init__(self, reply):
        self.reply = reply

    def ask(self, asked, purpose):
        return [self.reply(image, request) for image, request in asked]


def examples(*pairs):
    return [Example(str(n), "a", None, q, tuple(a.split("|"))) for n, (q, a) in enumerate(pairs)]


def style(*pairs):
    return build_styles({"s": examples(*pairs)})[0]


@pytest.mark.parametrize(("opens", "others"), [(30, 25), (0, 39)])
def test_other_answers_are_trimmed_to_their_share_beside_the_open_ones(opens, others):
    answers = ["cat"] * opens + ["yes", "no", "2"] * others
    records = [{"image_id": str(n), "question": "?", "answers": [a]} for n, a in enumerate(answers)]
    found = match_answer_mix(records, {"open": 0.5, "yes": 0.15, "no": 0.05, "count": 0.3})
    kept = Counter(record["answers"][0] for record in found if "reason" not in record)
    assert kept == Counter({"cat": opens, "yes": 6, "no": 6, "2": 18})
    assert match_answer_mix(records, {}) == records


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
    found = ChatWriter(Local(score), Generation()).borrow_pairs(images, blind, kept)
    assert len({one.image for one in found}) == len(found) == 8
    assert all("sign" in one.question and one.answer == "unanswerable" for one in found)
    assert {one.original_id for one in found} <= {"s/3", "s/4", "s/5"}


def test_a_users_filter_sees_the_borrowed_questions():
    class NoSigns:
        name = "signs"

        def reject(self, candidates, style):
            return ["private" if "sign" in one.question else None for one in candidates]

    blind = style(("What does my sign say?", "unanswerable"), ("What is the bus?", "red"))

    def reply(image, request):
        if not request.max_tokens:  # It is asked how likely a question is.
            return Reply(request.start, -9 * (image is not BLANK))
        return Reply("What is the bus?" if request.start else "red")

    writer = ChatWriter(Local(reply), Generation())
    found = writer.write_records([IMAGE], blind, Filters(own=[NoSigns()]))
    assert [(r["reason"], r["why"]) for r in found if "sign" in r["question"]] == [
        ("signs", "private")
    ]


def test_a_writer_makes_the_twins_that_no_rule_can():
    asked = [
        OpenQuestion("1", "a", "Why is the boy crying?", ["hunger"]),
        OpenQuestion("2", "b", "Why is the road wet?", ["rain"]),
        OpenQuestion("3", "c", "Why is the shop shut?", ["unanswerable"]),
        OpenQuestion("4", "d", "What color is the bus?", ["red"]),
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
