import json
import random

import numpy as np
import pytest

import crossvqa
from crossvqa.metrics.diversity import count_mentions, measure_coverage
from crossvqa.text.answers import POLAR, rank_answers
from crossvqa.text.english.polar_twins import OpenQuestion, polarize


def twins_of(question, *answers, labels=()):
    return polarize([OpenQuestion("q", "p", question, answers, labels)])[0].get("q")


@pytest.mark.parametrize(
    ("question", "answer", "yes"),
    [
        ("What is the woman holding?", "glass", "Is the woman holding a glass?"),
        ("What color is the cutting board?", "white", "Is the cutting board white?"),
        ("What color dress is she wearing?", "orange", "Is she wearing an orange dress?"),
        ("How many knives are on the table?", "one", "Is there exactly 1 knife on the table?"),
        ("How many legs does it have?", "4", "Does it have exactly 4 legs?"),
        ("How many people have hats?", "1", "Does exactly 1 person have hats?"),
        ("What's on the plate?", "carrots", "Are there carrots on the plate?"),
        ("Where is the cat?", "kitchen", "Is the cat in the kitchen?"),
        ("What are they doing?", "skiing", "Are they skiing?"),
        ("What is the bench made of?", "wood", "Is the bench made of wood?"),
        ("What kind of animal is this?", "owl", "Is this an owl?"),
        ("Is this an apple or a pear?", "pear", "Is this a pear?"),
        ("Can you tell me what this is, please?", "dog", "Is this a dog?"),
    ],
)
def test_a_lone_question_gets_both_twins(question, answer, yes):
    twins = twins_of(question, answer)
    assert twins.yes == yes and twins.no != yes and twins.no.endswith("?")


@pytest.mark.parametrize(
    "pair",
    [("Why is he sad?", "rain"), ("What is he holding?", "nothing"), ("???", "x"), ("or", "or")],
)
def test_what_cannot_be_said_is_skipped_and_counted(pair):
    twins, skipped = polarize(
        [OpenQuestion("q", "p", pair[0], pair[1:]), OpenQuestion("r", "p", "Is it?", ["yes"])]
    )
    assert twins == {} and skipped.total() == 1


def test_a_false_answer_is_no_reference_synonym_or_label():
    lent = ["couch", "chair", "bed", "bench"]
    for seed in range(20):
        question = "What is he sitting on?"
        others = [OpenQuestion(f"{seed}-{n}", f"{n}", question, [a]) for n, a in enumerate(lent)]
        twins, _ = polarize(
            [OpenQuestion(f"{seed}-q", "p", question, ["sofa", "sofa", "chairs"], ["bed"]), *others]
        )
        assert twins[f"{seed}-q"].no == "Is he sitting on a bench?"


def test_word_salad_raises_nothing():
    words = "what which who how many is are does or of kind color the a doing on to , it".split()
    rng = random.Random(0)
    starts = ["what", "how many", "where is", "is", "who", "in what", "what color", ""]
    questions = [
        " ".join([rng.choice(starts), *rng.choices(words, k=rng.randrange(6))]) for _ in range(5000)
    ]
    answers = ["red", "1", "on", "it", "riding on", "of", "c++ \\1", "left"]
    twins, skipped = polarize(
        OpenQuestion(str(n), "", q, [rng.choice(answers)]) for n, q in enumerate(questions)
    )
    assert len(twins) + skipped.total() == 5000


def test_the_command_writes_a_split_that_can_be_scored(cli, scenes, tmp_path):
    arguments = ["polarize", scenes["clean"], "--split=val", "--out", tmp_path / "out", "--jsonl"]
    status, out, err = cli(*arguments)
    records = [json.loads(line) for line in out.splitlines()]
    asked = {record["id"]: record for record in crossvqa.records(scenes["clean"])}
    assert status == 0 and "open questions have twins" in err and len(records) > 10
    assert all(r["image_path"] == asked[r["source_id"]]["image_path"] for r in records)
    (tmp_path / "p.json").write_text(
        json.dumps([{"id": r["id"], "answer": "yes"} for r in records])
    )
    assert crossvqa.score(tmp_path / "out", tmp_path / "p.json")["accuracy"] == 50


@pytest.fixture(scope="module")
def real_questions(real_data):
    return list(crossvqa.records(real_data / "vqa2_text"))


def test_real_twins_are_many_and_cannot_be_guessed(real_questions):
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression

    opens = [
        OpenQuestion(r["id"], r["image_id"], r["question"], r["answers"]) for r in real_questions
    ]
    parts = [
        polarize(q for q in opens if (int(q.image) % 5 == 0) == flag) for flag in (False, True)
    ]
    (train, skipped), (test, _) = parts
    assert len(train) >= 0.8 * (len(train) + skipped.total())
    texts = [text for pair in (train | test).values() for text in pair]
    grams = CountVectorizer(ngram_range=(1, 3), token_pattern=r"\w+").fit_transform(texts)
    labels, held_out = np.tile([1, 0], len(texts) // 2), np.arange(len(texts)) >= 2 * len(train)
    blind = LogisticRegression(solver="liblinear").fit(grams[~held_out], labels[~held_out])
    assert 0.45 <= blind.score(grams[held_out], labels[held_out]) <= 0.55


def test_real_coverage(real_data, real_questions):
    answers = json.loads((real_data / "formats" / "answers_3129.json").read_text())
    polar = [r["question"] for r in real_questions if rank_answers(r["answers"])[0] in POLAR]
    counts = count_mentions((answer for answer in answers if answer not in POLAR), polar)
    assert len(counts) == 3127 and measure_coverage(counts) == pytest.approx(59, abs=1)
