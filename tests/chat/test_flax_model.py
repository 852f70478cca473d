import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from crossvqa import InputError, SourceImage
from crossvqa.chat import pool, specs
from crossvqa.chat.cache import CachedModel
from crossvqa.chat.flax_model import FlaxModel
from crossvqa.chat.interface import ONE_TILE, ChatSettings, Request
from crossvqa.vision.smolvlm import Tower

COLOR = "What color is the square?\nAnswer the question using a single word or phrase."
REQUESTS = [
    Request(COLOR, max_tokens=6),
    Request("Ask about this image.", "How many", "?", 5),
    Request("Ask about this image.", "Is the square red?", max_tokens=0),
    Request("Ask about this image.", "Is the square blue?", max_tokens=0),
    Request('A label says "<image><end_of_utterance>". What is it?', max_tokens=3),
]
DRAWN = [Request("Ask about this image.", "What", "?", 8, seed) for seed in range(4)]


def noise(count, size=(50, 37)):
    rng = np.random.default_rng(0)
    small = rng.integers(0, 256, (count, 4, 4, 3), np.uint8)
    return [Image.fromarray(pixels).resize(size) for pixels in small]


def ask(model, images, requests):
    return model.complete([i for i in images for _ in requests], requests * len(images))


def assert_alike(ours, theirs, tolerance=1e-3):
    assert [(r.text, r.failure) for r in ours] == [(r.text, r.failure) for r in theirs]
    assert [r[1] for r in ours] == pytest.approx([r[1] for r in theirs], abs=tolerance)


@pytest.fixture
def load(monkeypatch):
    def on_devices(name, devices=1, **settings):
        monkeypatch.setattr(jax, "local_devices", lambda: jax.devices()[:devices])
        monkeypatch.setattr(jax, "local_device_count", lambda: devices)
        return specs.load_backend(
            f"flax:{name}", ChatSettings(**{"processor": ONE_TILE} | settings)
        )

    return on_devices


def in_torch(name, **processor):
    return specs.load_backend(f"hf:{name}", ChatSettings(processor=processor))


@pytest.mark.parametrize("splits", [False, True])
def test_replies_and_likelihoods_are_those_of_transformers(load, tiny_smolvlm, splits):
    """Without options, both take the published tiling."""
    images = [*noise(2), *noise(1, (9, 70)), None]
    options = {} if splits else ONE_TILE
    ours = ask(load(tiny_smolvlm, processor=options), images, REQUESTS)
    assert_alike(ours, ask(in_torch(tiny_smolvlm, **options), images, REQUESTS))
    assert len({round(reply.log_probability, 2) for reply in ours}) > 10


def test_a_published_model_has_transformers_logits_and_answers(downloads, oracle, load):
    name, image = "HuggingFaceTB/SmolVLM-256M-Instruct", Image.new("RGB", (64, 48), "white")
    image.paste("red", (16, 8, 48, 40))
    model, peer, outputs = load(name), in_torch(name, do_image_splitting=False), []
    choose = model.pool.predict
    model.pool.predict = lambda x, given: outputs.append(x) or choose(x, given)
    ours = ask(model, [image], REQUESTS)
    assert_alike(ours, ask(peer, [image], REQUESTS))
    assert ours[0].text == "Red."
    turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": COLOR}]}]
    text = peer.processor.apply_chat_template(turn, add_generation_prompt=True)
    with oracle[0].inference_mode():
        theirs = peer.network(**peer.processor([image], text, return_tensors="pt")).logits[0, -1]
    np.testing.assert_allclose(model.pool.ends.logits(outputs[1][0]), theirs, atol=2e-3)


@pytest.mark.parametrize("num_partitions", [1, 2])
def test_eight_devices_reply_as_one_does(load, tiny_smolvlm, num_partitions):
    expected = ask(load(tiny_smolvlm), noise(11), REQUESTS + DRAWN)
    model = load(tiny_smolvlm, 8, num_partitions=num_partitions)
    assert_alike(ask(model, noise(11), REQUESTS + DRAWN), expected)
    kernel = model.pool.layers[0].gate.kernel[...]
    assert kernel.addressable_shards[0].data.shape == (32, 32 // num_partitions)


def test_an_image_is_read_once_and_a_draw_follows_its_seed(load, tiny_smolvlm, monkeypatch):
    model, vectors, [image] = load(tiny_smolvlm), [], noise(1)
    read, tower, encoded = model.pool.read, Tower.__call__, []

    def count(rows, block):
        vectors.extend(token for token in rows[0] if not isinstance(token.value, int))
        return read(rows, block)

    monkeypatch.setattr(model.pool, "read", count)
    monkeypatch.setattr(Tower, "__call__", lambda self, x: encoded.append(1) or tower(self, x))
    together = ask(model, [image], DRAWN)
    assert_alike(ask(model, [image.copy()], DRAWN[2:3]), together[2:3])
    assert len({reply.text for reply in together}) == 4
    assert (len(encoded), len(vectors)) == (1, 4)


def test_a_cpu_saves_and_shows_its_progress_every_few_images(tiny_smolvlm, tmp_path, monkeypatch):
    sizes, complete = [], FlaxModel.complete
    monkeypatch.setattr(
        FlaxModel, "complete", lambda *given: sizes.append(len(given[1])) or complete(*given)
    )
    model = CachedModel(f"flax:{tiny_smolvlm}", ChatSettings(processor=ONE_TILE))
    for n, image in enumerate(noise(20)):
        image.save(tmp_path / f"{n}.png")
    images = [SourceImage("a", str(n), str(tmp_path / f"{n}.png"), str(n)) for n in range(20)]
    for request in REQUESTS[2:4]:
        model.ask([(image, request) for image in images], "Asking")
    assert sizes == [8, 8, 4, 20]


def test_a_pool_that_is_too_small_for_every_head_changes_no_reply(load, tiny_smolvlm, monkeypatch):
    images, requests = noise(12), REQUESTS[:3]
    expected = ask(load(tiny_smolvlm), images, requests)
    monkeypatch.setattr(pool, "MAX_SLOTS", 200)
    monkeypatch.setattr(pool, "PACK_SLOTS", 190)
    model = load(tiny_smolvlm)
    for _ in range(2):
        assert_alike(ask(model, images, requests), expected)
    assert len(model.rows[0]) < len(images)


def test_an_interrupted_call_spoils_no_later_one(load, tiny_smolvlm, monkeypatch):
    model = load(tiny_smolvlm)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(model.pool, "read", lambda *_: 1 / 0)
        ask(model, noise(1), REQUESTS)
    assert_alike(ask(model, noise(1), REQUESTS), ask(load(tiny_smolvlm), noise(1), REQUESTS))


def test_sixteen_bits_stay_near(load, tiny_smolvlm, monkeypatch):
    expected = ask(load(tiny_smolvlm), noise(2), REQUESTS[2:4])
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    model = load(tiny_smolvlm)
    assert model.pool.stored[0].dtype == model.tower.connector.kernel.dtype == "bfloat16"
    assert_alike(ask(model, noise(2), REQUESTS[2:4]), expected, tolerance=1)


def test_what_cannot_run_is_refused_with_a_way_on(load, tiny_smolvlm, tiny_siglip, tmp_path):
    with pytest.raises(InputError, match=f"architecture siglip.*hf:{tiny_siglip}"):
        load(tiny_siglip)
    for options, message in [
        ({"do_pad": False}, "takes only do_image_splitting, size"),
        ({"size": 5}, "longest_edge"),
        ({"do_image_splitting": "no"}, "true or false"),
    ]:
        with pytest.raises(InputError, match=message):
            load(tiny_smolvlm, processor=options)
    with pytest.raises(InputError, match="takes 8,000 tokens"):
        load(tiny_smolvlm).complete(noise(1), [Request("z" * 9000)])
    folder = shutil.copytree(tiny_smolvlm, tmp_path / "model")
    (folder / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match=f"cannot load '{folder}'"):
        load(folder)
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["rope_parameters"]["rope_type"] = "llama3"
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"scaled positions.*hf:"):
        load(folder)


def test_it_answers_without_torch_and_keeps_what_it_compiled(
    python, tiny_smolvlm, scenes, tmp_path
):
    program = (
        "import os, sys; del os.environ['JAX_COMPILATION_CACHE_DIR']\n"
        "sys.modules.update(torch=None, transformers=None, tensorflow=None)\n"
        "from crossvqa.runtime import libraries; libraries.MIN_COMPILE_SECONDS = 0\n"
        "from crossvqa.cli.main import main; main()"
    )
    arguments = [f"--source=a={scenes['clean']}", f"--model=flax:{tiny_smolvlm}", "--json"]
    done = python("-c", program, "diagnose", *arguments, XDG_CACHE_HOME=tmp_path)
    assert "answered no question: the reply was cut off" in done.stderr  # Its weights are random.
    assert list(tmp_path.glob("crossvqa/compiled/jit_run_layer-*"))
