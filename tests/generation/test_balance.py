import random
from collections import Counter

import pytest
from PIL import Image

from crossvqa import Candidate, SourceImage
from crossvqa.generation.filters.balance import balance_answers, balance_wordings, undo_filter_model
from crossvqa.generation.style import compute_zero_share
from crossvqa.runtime import storage
from crossvqa.text.answers import normalize
from crossvqa.text.vocabulary import TrainingText, VocabularySizes, train_vocabulary


def pair(question, answer, image="a"):
    controls = dict(prefix="", category="", control_answers=[], score=-1)
    place = dict(id=f"{image} {question}", image_id=image, image_source="far", style="s")
    return dict(question=question, answers=[answer], **place, **controls)


def kept(records):
    return [record for record in records if "reason" not in record]


@pytest.mark.parametrize(
    ("given", "zeros", "left"),
    [
        ({"yes": 2, "no": 7, "dog": 9}, 0.1, {"yes": 2, "no": 2, "dog": 9}),
        ({"yes": 5, "no": 1}, 0.1, {"yes": 1, "no": 1}),
        ({"0": 9, "1": 4, "12": 4}, 0.2, {"0": 2, "1": 4, "12": 4}),
        ({"0": 1, "1": 8}, 0.5, {"0": 1, "1": 8}),
        ({"0": 3, "1": 8}, 0.0, {"1": 8}),
        ({"0": 3}, 1.0, {"0": 3}),
    ],
)
def test_only_the_surplus_goes(given, zeros, left):
    records = [pair(f"Q {n}?", answer) for n, answer in enumerate(Counter(given).elements())]
    assert Counter(record["answers"][0] for record in kept(balance_answers(records, zeros))) == left


def test_a_pair_that_the_filter_model_rejected_is_no_counterweight():
    records = [pair("A cat?", "yes") | {"reason": "disagreed"}, pair("A dog?", "no")]
    assert [record["reason"] for record in balance_answers(records, 0)] == [
        "disagreed",
        "unbalanced",
    ]


def test_wordings_that_give_the_answer_away_go_first_and_then_pairs_of_full_images():
    records = [pair("A volcano?", "no", image) for image in "abc"]
    records += [pair("A cat?", "no", "a"), pair("A cat?", "yes", "b"), pair("A dog?", "yes", "b")]
    noes = [
        record["id"] for record in kept(balance_answers(records, 0)) if record["answers"] == ["no"]
    ]
    assert noes == ["c A volcano?", "a A cat?"]


def test_each_wording_is_balanced_and_unanswerable_is_held_to_its_share():
    given = {("A cat?", "yes"): 5, ("a cat", "No"): 2, ("A dog?", "no"): 4, ("Why?", "so"): 2}
    given["When?", "Unanswerable"] = 9
    records = [pair(*both, str(n)) for n, both in enumerate(Counter(given).elements())]
    left = Counter((r["question"], r["answers"][0]) for r in kept(balance_wordings(records, 0.2)))
    assert list(left.values()) == [3, 2, 1, 2, 2]


def test_a_style_without_numbers_takes_the_share_of_zero_from_all():
    answers = {"few": ["0", "1", "2", "2", "dog"], "many": ["0"], "log": ["dog"]}
    texts = [TrainingText(style, "How many?", [a]) for style in answers for a in answers[style]]
    vocabulary = train_vocabulary(texts, VocabularySizes(), {})
    shares = {style: compute_zero_share(vocabulary.answer_counts, style) for style in answers}
    assert shares == {"few": 0.25, "many": 1.0, "log": 0.4}


class Lopsided:
    """One wording has most of the yeses, and noes and zeros abound."""

    def __init__(self, seed):
        self.seed = seed

    def write(self, images, style):
        for image in images:
            draw = random.Random(f"{self.seed} {image.key}").choice
            yield Candidate(image, "Is it there?", draw(["Yes", "yes", "no"]))
            yield Candidate(image, f"Is it {image.id}?", draw(["yes", "no", "No.", "no"]))
            yield Candidate(image, f"How many {image.id}?", draw("0012"))


@pytest.fixture
def write(write_grid):
    images = [SourceImage("far", f"n{n}", None, str(n)) for n in range(60)]

    def write(folder, seed, **settings):
        [split] = write_grid(folder, Lopsided(seed), images, (0, 0.2), **settings)
        return split

    return write


@pytest.mark.parametrize("seed", range(3))
def test_a_written_split_is_both_balanced_and_varied_whatever_its_chunks(write, tmp_path, seed):
    split = write(tmp_path / "whole", seed)
    answers = Counter(normalize(pair.answers[0]) for pair in split.read_pairs())
    assert answers["yes"] == answers["no"] > 5
    assert answers["0"] == round((answers["1"] + answers["2"]) / 4)
    assert split.manifest["statistics"]["yes_percent"] == split.manifest["statistics"]["no_percent"]
    assert split.manifest["statistics"]["top_question_percent"] <= 8
    reasons = Counter(r["reason"] for r in storage.read_lines(split.folder / "rejected.jsonl"))
    assert reasons["unbalanced"] == split.manifest["rejected"]["unbalanced"] > 0
    split.manifest["filter_model"] = "py:a:b"  # Only then is there an unfiltered version.
    assert answers.total() + reasons.total() == len(split.read_unfiltered()) == 180
    assert list(write(tmp_path / "chunked", seed, chunk_size=7).read_pairs()) == list(
        split.read_pairs()
    )


def test_balancing_can_be_turned_off(write, tmp_path):
    split = write(tmp_path, 0, balance_answers=False)
    answers = Counter(normalize(pair.answers[0]) for pair in split.read_pairs())
    assert answers["no"] > 2 * answers["yes"]
    assert "unbalanced" not in split.manifest["rejected"]


def test_without_the_filter_model_a_split_is_still_balanced(write_grid, tmp_path):
    """Nine answers in ten are no, and the filter model disagrees on every third question."""

    class Writer:
        def write(self, images, style):
            return [
                Candidate(image, f"Is part {image.id} {n} on?", "no" if n else "yes")
                for image in images
                for n in range(10)
            ]

    def model(images, questions):
        return [
            "?" if int(q.split()[2]) % 3 == 0 else "no" if " 0 on" not in q else "yes"
            for q in questions
        ]

    Image.new("RGB", (8, 8)).save(file := tmp_path / "a.png")
    images = [SourceImage("far", str(n), str(file), str(n)) for n in range(60)]
    [split] = write_grid(tmp_path / "run" / "splits", Writer(), images, filter_model=model)
    pairs = undo_filter_model(split)
    answers = [pair.answers[0] for pair in pairs]
    assert answers.count("yes") == answers.count("no") == 60 and len([*split.read_pairs()]) == 80
    assert 0.2 < sum(int(pair.image_id) % 3 == 0 for pair in pairs) / 120 < 0.45
