"""How a reply is worded, and what else goes wrong beside it, does not change a finding."""

import json

import pytest

import crossvqa


def in_a_sentence(number, answer):
    if answer in ("yes", "no"):
        return f"{answer.title()}, as far as I can see."
    styles = ["It is {}.", "<think>Hmm, 7?</think>I believe it is **{}**.", "The image shows {}."]
    return styles[number % 3].format(answer)


def stored(run, name):
    return json.loads((run / "results" / f"{name}.json").read_text())


def test_the_classifier_in_sentences_gets_the_same_finding(run, tmp_path):
    (file := tmp_path / "bare.json").write_text(
        json.dumps(stored(run, "classifier")["predictions"])
    )
    crossvqa.diagnose(run, predictions=file, home="clean")
    bare = stored(run, "bare")
    replies = {k: in_a_sentence(n, a) for n, (k, a) in enumerate(bare["predictions"].items())}
    rows = [{"id": key, "answer": reply} for key, reply in replies.items()]
    (file := tmp_path / "wordy.json").write_text(json.dumps(rows))
    result = crossvqa.diagnose(run, predictions=file, home="clean")
    assert (bare["rule"], result["rule"]) == ("normalized", "chat")
    assert "the `chat` rule finds" in result["warnings"][0]
    assert not any("too long" in note for note in result["warnings"])
    assert all(result[key] == bare[key] for key in ("splits", "real", "shift"))
    assert [text.replace("wordy", "bare") for text in result["findings"]] == bare["findings"]
    assert stored(run, "wordy")["predictions"] == replies
    compared = crossvqa.diagnose(run, model="classifier")["comparisons"]
    assert (compared["wordy"]["rule"], compared["wordy"]["mean"]["value"]) == ("chat", 0)
    assert compared["question_only"]["rule"] == "normalized"
    strict = crossvqa.diagnose(run, predictions=file, home="clean", rule="normalized")
    assert strict["rule"] == "normalized" and "Try the rule `chat`" in strict["warnings"][0]


def test_a_sources_rule_and_a_judges_verdicts_stay_with_the_result(run):
    def judge(images, prompts):
        return ["Yes."] * len(prompts)

    def answer(images, questions):
        return ["something"] * len(questions)

    options = dict(home="clean", max_images=10, source_rules={"blurred": "anls"}, judge=judge)
    result = crossvqa.diagnose(run, model=answer, name="m", **options)
    assert (result["rule"], set(result["rules"])) == ("mixed", {"normalized", "anls"})
    assert "mixed rules" in result["warnings"][0]
    for name, split in result["splits"].items():
        assert split["accuracy"]["value"] == 100 and split["judged_right"] == split["questions"]
        assert result["checks"]["without_judge"]["accuracy"][name]["value"] == 0
    with open(crossvqa.write_report(run)) as page:
        text = page.read()
    assert all(words in text for words in ("by mixed rules", "Without the judge", "judged_right"))
    with pytest.raises(crossvqa.InputError, match="`source_rules` names nowhere"):
        crossvqa.diagnose(run, model="classifier", source_rules={"nowhere": "anls"})


def test_one_bad_item_costs_one_item_and_printing_spoils_nothing(python, image, tmp_path):
    names = [image(tmp_path / "a" / f"{n}.png", (n, 0, 0)).name for n in range(6)]
    (tmp_path / "a" / "0.png").write_text("not an image")
    rows = [f"{n},{name},Q{n}?,red" for n, name in enumerate(names)]
    (tmp_path / "a" / "qa.csv").write_text(
        "\n".join(["id,image,question,answer", *rows, "9,gone.png,Q?,red"])
    )
    (tmp_path / "mine.py").write_text(
        "import os\n"
        "print('loading')\n"
        "def answer(images, asked):\n"
        "    print('thinking'), os.write(1, b'from a library')\n"
        "    return [{'Q1?': 'red', 'Q2?': 'red', 'Q3?': 'red', 'Q4?': 4}[q] for q in asked]\n"
    )
    command = ["-m", "crossvqa", "diagnose", "--source=a=a", "--model=py:mine:answer", "--json"]
    done = python(*command, cwd=tmp_path, XDG_CACHE_HOME=tmp_path / "cache")
    result = json.loads(done.stdout)
    assert (result["real"]["a"]["failed"], result["real"]["a"]["accuracy"]["value"]) == (3, 100)
    first = {kind: found["first"] for kind, found in result["failures"].items()}
    assert first == {"unreadable_image": "a/0", "error": "a/4"}
    assert "int in place of text" in result["failures"]["error"]["reason"]
    assert result["failures"]["error"]["questions"] == 2 and "KeyError: 'Q5?'" in done.stderr
    assert "0.png" in result["failures"]["unreadable_image"]["reason"]
    assert "images are missing: gone.png" in done.stderr
    assert "from a library" in done.stderr and "Traceback" not in done.stderr


def test_options_reach_the_prompt_and_are_marked_by_choice(image, tmp_path):
    class Model:
        def reply(self, images, prompts):
            self.prompts = prompts
            return ["The answer is (B)."] * len(prompts)

    image(tmp_path / "a.png")
    rows = ["image,question,A,B,C,answer", "a.png,Which?,cat,dog,,B", "a.png,Which?,dog,cat,ox,A"]
    (tmp_path / "q.csv").write_text("\n".join(rows))
    result = crossvqa.diagnose(sources={"a": tmp_path}, model=(model := Model()))
    assert model.prompts[0].startswith("Which?\nA. cat\nB. dog\nAnswer with only the letter")
    assert (result["rule"], result["real"]["a"]["accuracy"]["value"]) == ("choice", 50)
