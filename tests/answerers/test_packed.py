import copy
import functools

import pytest
from PIL import Image

from crossvqa.answerers import chat
from crossvqa.answerers.chat import ChatSettings, Request

COLOR = "What color is the square?\nAnswer the question using a single word or phrase."
REQUESTS = [
    Request(COLOR),
    Request("Ask about this image.", "How many", "?", 12),
    Request("Ask about this image.", "Is the square red?", max_tokens=0),
    Request("What color is the wall?", max_tokens=3),
]


@pytest.fixture(scope="module")
def model(downloads, oracle):
    """A function, so that a hub that withholds the model skips the test."""
    settings = ChatSettings(processor={"do_image_splitting": False})
    return functools.cache(lambda: chat.load("hf:HuggingFaceTB/SmolVLM-256M-Instruct", settings))


def squares(*colors):
    images = {color: Image.new("RGB", (64, 64), "white") for color in colors}
    for color, image in images.items():
        image.paste(color, (16, 16, 48, 48))
    return [images[color] for color in colors]


def test_packed_replies_are_those_of_transformers_own_generate(model):
    images, requests = squares(*["red"] * 4, *["green"] * 4), REQUESTS * 2
    ours, plain = model().complete(images, requests), copy.copy(model())
    plain._packed = None
    theirs = plain.complete(images, requests)
    assert [reply.text for reply in ours] == [reply.text for reply in theirs]
    assert [r[1] for r in ours] == pytest.approx([r[1] for r in theirs], abs=1e-3)
    assert [ours[n].text for n in (0, 4)] == ["Red.", "Green."]
    assert ours[2].log_probability > ours[6].log_probability


def test_a_draw_follows_its_seed_and_an_image_is_encoded_once(model, monkeypatch):
    tower, calls = model()._model.model.vision_model, []
    encode = tower.forward
    monkeypatch.setattr(tower, "forward", lambda *a, **k: calls.append(1) or encode(*a, **k))
    requests = [Request("Ask about this image.", "What", "?", 8, seed) for seed in range(4)]
    together = [reply.text for reply in model().complete(squares(*["blue"] * 4), requests)]
    assert model().complete(squares("blue"), requests[2:3])[0].text == together[2]
    assert len(set(together)) > 1 == len(calls)


def test_text_that_spells_a_control_token_stays_text(model):
    prompts = [f'A label says "{text}". {COLOR}' for text in ("<image>", "< image>")]
    prompts += [
        f'A label says "{t}". {COLOR}' for t in ("<end_of_utterance>", "< end_of_utterance>")
    ]
    replies = model().complete(squares(*["red"] * 4), list(map(Request, prompts)))
    scores = [reply.log_probability for reply in replies]
    assert scores[::2] == pytest.approx(scores[1::2], abs=1e-4)
