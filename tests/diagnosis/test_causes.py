"""Causes and advice, on questions that are made up so that the truth is known."""

import random

import numpy as np
import pytest
from PIL import Image, ImageFilter
from shops import is_sideways, make_rows, predict

import crossvqa
from crossvqa.chat.queries import Query
from crossvqa.diagnosis import advice, samples
from crossvqa.diagnosis.causes import Answered, find_causes
from crossvqa.diagnosis.groups import choose_finding_images
from crossvqa.diagnosis.meanings import TEXT_MODEL, Meanings
from crossvqa.diagnosis.question_set import Item, QuestionSet
from crossvqa.diagnosis.scores import Scores

WORDS = [f"w{letter}{other}" for letter in "abcde" for other in "fghijk"]


def draw_sides(seed, reply, count=600, rule="normalized"):
    """`reply` takes a source, a question's words, a random number and an id."""
    draw, real, said = random.Random(seed), {}, {}
    for source in ("home", "far"):
        for number in range(count):
            words = draw.sample(WORDS, 3)
            key = f"{source}/{number}"
            answer, said[key] = reply(source, words, draw.random(), key)
            query = Query(source, f"{source}{number // 2}", None, " ".join(words))
            real.setdefault(source, []).append(Item(key, query, [answer]))
    scores = Scores(QuestionSet({}, {}, real), said, rule)
    return [Answered(scores, items) for items in real.values()]


def by_skill(skill):
    return lambda source, words, luck, _: ("cat", "cat" if luck < skill(source, words) else "ox")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shops")
    return make_rows(folder, "home", sideways=0.04), make_rows(folder, "shop", sideways=0.25)


def diagnosed(home, shop, said):
    return crossvqa.diagnose(sources={"home": home, "shop": shop}, predictions=said)


def test_left_right_and_behind_are_named_and_nothing_broader(rows):
    home, shop = rows
    result = diagnosed(home, shop, predict(home + shop, is_sideways))
    [cause] = result["causes"]
    assert set(cause["ids"]) == {f"shop/{row['id']}" for row in shop if is_sideways(row)}
    assert all(word in cause["name"] for word in ("left", "right", "behind"))
    assert (cause["source"], cause["change"]) == ("shop", "commoner")
    assert cause["cost"]["low"] < result["real"]["shop"]["drop"]["value"] < cause["cost"]["high"]
    assert "crossvqa export" in cause["advice"]
    example = cause["examples"][0]
    assert example["reply"] == "fish" and example["question"] in result["findings"][-1]


def test_a_column_is_a_cause_but_one_of_marks_is_not(rows):
    home, shop = rows
    said = predict(home) | predict(shop, lambda row: row["camera"] == "C")
    marked = [row | {"Is correct": said[row["id"]] == row["answer"]} for row in shop]
    [cause] = diagnosed(home, marked, said)["causes"]
    assert (cause["name"], cause["change"]) == ('rows whose "camera" is "C"', "harder")
    bare = [{key: row[key] for key in row if key != "camera"} for row in home]
    [cause] = diagnosed(bare, marked, said)["causes"]
    assert (cause["change"], cause["home_percent"]) == (None, None)


@pytest.mark.parametrize("limit", [1000, 300])
def test_blurred_images_are_a_cause_even_if_only_some_are_measured(
    rows, tmp_path, monkeypatch, limit
):
    monkeypatch.setattr(samples, "MAX_IMAGES", limit)
    home, shop = rows[0], [dict(row) for row in rows[1]]
    for row in shop[:120]:
        image = Image.open(row["image"]).filter(ImageFilter.GaussianBlur(6))
        image.save(file := tmp_path / f"{row['id']}.png")
        row["image"] = str(file)
    said = predict(home + shop, lambda row: row["image"].startswith(str(tmp_path)))
    [cause] = diagnosed(home, shop, said)["causes"]
    blurred = {f"shop/{row['id']}" for row in shop[:120]}
    assert cause["name"].startswith("images that are")
    assert len(blurred.intersection(cause["ids"])) > 0.7 * len(cause["ids"]) > 50
    assert cause["cost"]["low"] < 0.3 * 90 < cause["cost"]["high"]


def test_the_cost_is_that_of_the_images_that_were_not_searched():
    home, far = draw_sides(
        0, by_skill(lambda s, words: 0.9 - 0.8 * (s == "far" and "waf" in words))
    )
    [cause] = find_causes(home, far, None)

    def drop(is_counted):
        def mean(side):
            used = zip(side.items, choose_finding_images(side.items), strict=True)
            own = [item for item, is_searched in used if not is_searched and is_counted(item)]
            return np.mean(list(map(side.scores.score, own))), len(own)

        return mean(home), mean(far)

    (home_all, _), (far_all, count) = drop(lambda _: True)
    (home_rest, _), (far_rest, rest) = drop(lambda item: "waf" not in item.query.question)
    left = rest / count * (home_rest - far_rest)
    assert cause.cost[0] == pytest.approx(home_all - far_all - left, abs=1e-3)


def test_a_group_that_fails_only_where_it_was_searched_is_not_named():
    def reply(source, words, luck, key):
        item = Item(key, Query(source, f"{source}{int(key.split('/')[1]) // 2}", None, ""), [])
        fails = source == "far" and "waf" in words and choose_finding_images([item])[0]
        return "cat", "ox" if fails or luck < 0.1 else "cat"

    assert find_causes(*draw_sides(0, reply), None) == []


@pytest.mark.parametrize(
    "skill",
    [
        lambda source, words: 0.6,
        lambda source, words: 0.2 if "waf" in words else 0.8,
        lambda source, words: (0.95 if words[0] < "wc" else 0.5) * (0.5 if source == "far" else 1),
    ],
    ids=["no drop", "as hard at home", "half of all is lost"],
)
def test_with_no_cause_one_is_seldom_named(skill):
    named = [find_causes(*draw_sides(seed, by_skill(skill), 300), None) for seed in range(40)]
    assert sum(map(bool, named)) <= 2


@pytest.mark.parametrize(
    ("answer", "reply", "said"),
    [
        ("cat", "It is a cat.", "--rule chat"),
        ("strawberry", "strawbery", "--judge SPEC"),
        ("unanswerable", "cat", "never says"),
        ("cat", "unanswerable", "less readily"),
        ("cat", "", "--max_tokens"),
        ("cat", "ox", "collect them from this source"),
    ],
)
def test_the_advice_follows_the_kind_of_error(answer, reply, said):
    def fails_abroad(source, words, luck, _):
        return (answer, reply) if source == "far" and "waf" in words else ("cat", "cat")

    home, far = draw_sides(0, fails_abroad)
    [text], general = advice.advise(home, far, find_causes(home, far, None), {})
    commands = [one for one in ("--rule", "--judge", "--prompt", "--max_tokens") if one in text]
    assert said in text and general == [] and len(commands) <= 1


def test_advice_on_a_whole_source_needs_more_such_errors_than_at_home():
    def wordy(where):
        return lambda source, _, luck, __: (
            "cat",
            "A cat, I think" if source in where and luck < 0.3 else "cat",
        )

    [said] = advice.advise(*draw_sides(0, wordy(["far"])), [], {})[1]
    assert "another form" in said
    flaws = {
        "blur": np.r_[9, np.linspace(6, 12, 2000)],
        "noise": np.r_[1, np.linspace(-2, 4, 2000)],
    }
    [said] = advice.advise(*draw_sides(0, wordy(["home", "far"])), [], flaws)[1]
    assert "the blur alone costs 9.0" in said


def test_a_reply_cannot_write_to_the_terminal():
    assert advice.quote("a\x1b[2J\n`b` \x9b") == "\"a\\u001b[2J 'b' \\u009b\""


def test_a_model_that_scores_nothing_anywhere_is_called_broken(rows):
    home, shop = rows
    result = diagnosed(home, shop, predict(home + shop, lambda row: True))
    assert "gets almost nothing right, even at home" in result["findings"][0]


def test_questions_are_embedded_as_transformers_does_and_only_once(
    downloads, oracle, tmp_path, monkeypatch
):
    torch, transformers = oracle
    texts = ["What is on the left?", "¿Qué?", "", "a long question, " * 8, "What is on the left?"]
    tokens = transformers.AutoTokenizer.from_pretrained(downloads(TEXT_MODEL))
    batch = tokens(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(TEXT_MODEL)(**batch).last_hidden_state
    expected = torch.nn.functional.normalize((states * batch["attention_mask"][..., None]).sum(1))
    np.testing.assert_allclose(Meanings(None, [tmp_path]).embed(texts), expected, atol=1e-3)
    monkeypatch.setattr("crossvqa.vision.minilm.load", None)
    np.testing.assert_allclose(Meanings(None, [tmp_path]).embed(texts), expected, atol=1e-3)


def test_a_topic_is_found_though_none_of_its_words_repeats_much(downloads, usual_network, tmp_path):
    downloads(TEXT_MODEL)
    animals = """dog cat horse cow sheep goat pig zebra giraffe lion tiger bear wolf fox rabbit deer
        monkey camel donkey elephant leopard puppy kitten pony lamb""".split()
    others = """table chair sofa lamp desk bed shelf car bus train truck bicycle tram van pizza cake
        bread soup salad pasta rice shirt coat hat dress shoe sock glove phone laptop camera radio
        hammer saw drill wrench piano guitar drum violin bridge tower church castle house pencil
        book paper bottle cup plate spoon fork clock mirror window door wall roof fence""".split()
    draw, real, said = random.Random(0), {"home": [], "far": []}, {}
    for source, items in real.items():
        for number in range(500):
            thing = draw.choice(animals + others)
            question = f"{draw.choice(['Where is', 'How old is', 'Who owns'])} the {thing}?"
            items.append(
                Item(key := f"{source}{number}", Query(source, key, None, question), ["a"])
            )
            said[key] = (
                "b" if draw.random() < 0.3 or (source == "far" and thing in animals) else "a"
            )
    scores, sampler = (
        Scores(QuestionSet({}, {}, real), said, None),
        samples.Sampler(usual_network, [tmp_path]),
    )
    [cause, *_] = find_causes(*(Answered(scores, items) for items in real.values()), sampler)
    planted = {i.id for i in real["far"] if i.query.question[:-1].split()[-1] in animals}
    named = {item.id for item in cause.items}
    assert len(named & planted) > 0.85 * max(len(named), len(planted))
