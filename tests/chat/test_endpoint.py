"""How an endpoint is asked, against the ways in which real services reply."""

import base64
import io
import math
import threading
import time
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from endpoints import completion, prompt_of, write_pairs, write_source
from PIL import ExifTags, Image, ImageOps

import crossvqa
from crossvqa import InputError
from crossvqa.chat import endpoint
from crossvqa.data.splits import find_splits
from crossvqa.runtime.paths import as_path

GEMINI_LIMIT = [
    {
        "error": {
            "code": 429,
            "message": "You exceeded your current quota.",
            "status": "RESOURCE_EXHAUSTED",
            "details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "41s"}],
        }
    }
]


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only while a worker sleeps."""
    found = SimpleNamespace(now=0.0, waits=[])

    def sleep(seconds):
        found.waits.append(seconds)
        found.now += seconds

    monkeypatch.setattr(endpoint, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: found.now))
    return found


@pytest.fixture
def ask(tmp_path):
    def ask(server, count=4, **options):
        sources = {"a": write_source(tmp_path / "a", count)}
        return crossvqa.diagnose(sources=sources, model="openai:m", base_url=server.url, **options)

    return ask


def count_failures(result):
    return {kind: found["questions"] for kind, found in result["failures"].items()}


def test_faults_are_retried_within_bounds_and_then_reported(serve, ask, clock):
    faults = {
        "500": (500, {}, {"Retry-After": "7"}),
        "400": (400, {}),
        "choiceless": (200, {"choices": []}),
        "aborted": completion("", "abort"),
        "garbled": (200, b"<html>"),
    }
    scripts = [[act, "cat"] for act in ("500", "choiceless", "aborted", "garbled", "slow")]
    scripts += [["500"] * 9, ["400", "cat"]]
    attempts, closing = Counter(), threading.Event()

    def respond(body):
        attempts[number := int(prompt_of(body).split("?")[0][-1])] += 1
        if (act := scripts[number][attempts[number] - 1]) == "slow":
            closing.wait(30)
        return faults.get(act, "cat")

    result = ask(server := serve(respond), len(scripts), timeout=2, retries=2, model_version="1")
    closing.set()
    assert [attempts[n] for n in range(len(scripts))] == [2, 2, 2, 2, 2, 3, 1]
    assert count_failures(result) == {"network": 1, "rejected": 1} and 7 in clock.waits
    assert (server.bodies[0]["model"], server.bodies[0]["temperature"]) == ("m", 0)


def test_a_dead_server_is_not_asked_everything(serve, ask):
    with pytest.raises(InputError, match="answered no question: the endpoint rejected"):
        ask(server := serve(lambda _: (400, {})), 200)
    assert 64 <= len(server.bodies) < 64 + 8


@pytest.mark.parametrize(
    ("refusal", "most"),
    [
        ((429, {}, {"Retry-After": "41"}), 1),
        ((429, {}, {"retry-after-ms": "41000"}), 1),
        ((429, {"error": {"message": "Rate limit reached. Please try again in 41.2s."}}), 1),
        ((429, GEMINI_LIMIT), 1),
        ((429, {}), 8),
    ],
)
def test_a_limit_by_the_minute_loses_no_question(serve, ask, clock, refusal, most):
    server = serve(lambda _: "cat" if clock.now >= 41 else refusal)
    assert ask(server, retries=0, concurrency=1)["failures"] == {}
    assert len(server.bodies) - 4 <= most and clock.now < 2 * 41


def test_all_workers_wait_when_one_is_told_to(serve, ask):
    times, lock = [], threading.Lock()

    def respond(_):
        with lock:
            times.append(time.monotonic())
            if len(times) == 1:
                return 429, {}, {"Retry-After": "2"}
        time.sleep(0.5)
        return "cat"

    assert ask(serve(respond), 8, concurrency=4)["failures"] == {}
    assert sum(at < times[0] + 2 for at in times) <= 4


def test_a_limit_that_never_ends_is_given_up_and_a_days_at_once(serve, ask, clock):
    with pytest.raises(InputError, match="did not get through"):
        ask(serve(lambda _: (429, {})), concurrency=1)
    assert 300 < clock.now < 400
    server = serve(lambda _: (429, {"error": {"message": "Try again in 7h2m"}}))
    with pytest.raises(InputError, match=r"7h2m.*goes on from here later"):
        ask(server, concurrency=1)
    assert len(server.bodies) == 1


def test_geminis_errors_keep_their_text_and_its_refusals_are_final(serve, ask, clock):
    def respond(body):
        if "thing 0" in prompt_of(body):
            return 400, [{"error": {"code": 400, "message": "Unable to process input image."}}]
        if "thing 1" in prompt_of(body):
            return 200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}
        return "cat"

    result = ask(server := serve(respond), model_version="1")
    assert count_failures(result) == {"rejected": 1, "refused": 1} and len(server.bodies) == 4
    assert result["failures"]["rejected"]["reason"].endswith("Unable to process input image.)")


def test_the_limit_reaches_a_server_that_ignores_its_newer_name(serve, ask):
    ask(server := serve(), max_tokens=9)
    assert {body.get("max_tokens") for body in server.bodies} == {9}


def write_grid(server, folder, **options):
    sources = {"a": write_source(folder / "a", 6)}
    options |= dict(writer="openai:m", base_url=server.url, max_images=2)
    bindings = ["Generation.include_images = False", "Generation.max_question_share = 1.0"]
    crossvqa.run(sources, folder / "run", gin_bindings=bindings, **options)
    return list(crossvqa.records(folder / "run"))


def test_a_writer_sends_a_limit_and_a_seed(serve, tmp_path):
    server = serve(lambda body: write_pairs("cat")(prompt_of(body)))
    assert write_grid(server, tmp_path)
    seeds = [body["seed"] for body in server.bodies if prompt_of(body).startswith("Write")]
    assert len(set(seeds)) == len(seeds) > 1 and all(body["max_tokens"] for body in server.bodies)


def test_a_writer_does_without_the_fields_that_a_server_turns_down(serve, tmp_path):
    def respond(body):
        if "seed" in body:
            return 400, [{"error": {"message": 'Unknown name "seed": Cannot find field.'}}]
        if body.keys() & {"max_tokens", "max_completion_tokens"}:
            return 400, {"message": "This model's maximum context length is 4096 tokens."}
        return write_pairs("cat")(prompt_of(body))

    assert len(write_grid(serve(respond), tmp_path)) == 6


@pytest.mark.parametrize("is_parsed", [True, False])
def test_a_checkers_reasoning_does_not_count_against_its_answer(serve, tmp_path, is_parsed):
    def respond(body):
        if (text := write_pairs("cat")(prompt_of(body))) != "cat":
            return text
        thought = [("<think>", 0), ("A", -7), (" cat", -7), ("?", -6), ("</think>", 0), ("\n", 0)]
        scores = [dict(token=t, logprob=p) for t, p in [*thought, ("c", -0.1), ("at", -0.1)]]
        message = {"reasoning_content": "A cat?"} if is_parsed else {}
        content = "cat" if is_parsed else "<think>A cat?</think>\ncat"
        return completion(content, message=message, logprobs={"content": scores})

    write_grid(serve(respond), tmp_path)
    [split] = find_splits(as_path(tmp_path / "run"))
    assert [pair.checker_score for pair in split.read_pairs()] == pytest.approx(
        [math.exp(-0.2)] * 6
    )


@pytest.mark.parametrize(("name", "orientation"), [("a.png", 1), ("a.jpg", 1), ("a.jpg", 6)])
def test_it_gets_the_images_own_pixels_and_not_where_they_were_taken(
    serve, tmp_path, name, orientation
):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.ImageDescription] = orientation, "my street"
    noise = np.random.default_rng(0).integers(0, 256, (40, 2500, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / name, exif=exif, comment="my street")
    (tmp_path / "q.csv").write_text(f"image,question,answer\n{name},What?,cat")
    crossvqa.diagnose(sources={"a": tmp_path}, model="openai:m", base_url=(server := serve()).url)
    kind, encoded = server.bodies[0]["messages"][0]["content"][0]["image_url"]["url"].split(",")
    sent = Image.open(io.BytesIO(content := base64.b64decode(encoded)))
    assert np.array_equal(sent, ImageOps.exif_transpose(Image.open(tmp_path / name)))
    assert kind == f"data:{sent.get_format_mimetype()};base64" and b"my street" not in content
