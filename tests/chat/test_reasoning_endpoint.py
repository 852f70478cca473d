"""`diagnose` against a mock whose requests and replies are checked by the API's own types."""

import http.server
import json
import threading

import pytest
import typeguard
from openai.types import ErrorObject
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

USAGE = dict(prompt_tokens=100, completion_tokens=7, total_tokens=107)
USAGE |= dict(completion_tokens_details=dict(reasoning_tokens=5))
# By a question's first word: the message, and why it ended.
REPLIES = {
    "plain": (dict(content="<think>Red?</think>The mug is **blue**."), "stop"),
    "synonym": (dict(content="It is azure."), "stop"),
    "refuse": (dict(content=None, refusal="I can't help with that."), "stop"),
    "filter": (dict(content=None), "content_filter"),
    "long": (dict(content="The mug is bl"), "length"),
    "ponder": (dict(content=None, reasoning_content="It is blue."), "stop"),
    "Someone": (dict(content="Yes."), "stop"),
}


def error(message, param=None, code=None):
    fields = dict(message=message, type="invalid_request_error", param=param, code=code)
    return {"error": ErrorObject.model_validate(fields).model_dump()}


class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        status, reply = self.respond(body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def respond(self, body):
        if body["model"] == "reasoner" and body.get("temperature", 1) != 1:
            text = "Unsupported value: 'temperature' does not support 0 with this model."
            return 400, error(text, "temperature", "unsupported_value")
        if body["model"] == "reasoner" and "max_tokens" in body:
            text = "Unsupported parameter: 'max_tokens' is not supported with this model."
            return 400, error(text, "max_tokens", "unsupported_parameter")
        if body["model"] == "old" and "max_completion_tokens" in body:
            return 400, error("Unrecognized request argument supplied: max_completion_tokens")
        if body.get("max_tokens", 0) > 9000:
            return 400, error("max_tokens is too large", "max_tokens")
        if (word := prompt_of(body).split()[0]) in ("down", "policy"):
            code = "content_policy_violation" if word == "policy" else None
            return 400 if code else 503, error("No.", code=code)
        message, ending = REPLIES[word]
        choice = dict(index=0, finish_reason=ending, message=dict(role="assistant", **message))
        fields = dict(id="1", object="chat.completion", created=0, model=body["model"])
        return 200, ChatCompletion.model_validate(
            fields | dict(choices=[choice], usage=USAGE)
        ).to_dict()

    def log_message(self, *_):
        pass


def prompt_of(body):
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else content[1]["text"]


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model) as found:
        found.bodies = []
        threading.Thread(target=found.serve_forever, args=[0.01], daemon=True).start()
        yield found
        found.shutdown()
    for body in found.bodies:
        typeguard.check_type(body, CompletionCreateParamsNonStreaming)


@pytest.fixture
def diagnose(cli, server, image, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def diagnose(model, *flags, **sources):
        for name, words in sources.items():
            image(tmp_path / name / "a.png")
            rows = [f"{n},a.png,{word} {name} {n}?,blue" for n, word in enumerate(words.split())]
            (tmp_path / name / "q.csv").write_text("\n".join(["id,image,question,answer", *rows]))
        status, out, err = cli(
            *("diagnose", f"--model=openai:{model}", "--json", "--retries=0", "--concurrency=1"),
            f"--base_url=http://127.0.0.1:{server.server_port}/v1",
            *(f"--source={name}={tmp_path / name}" for name in sources),
            *flags,
        )
        return json.loads(out) if status == 0 else err

    return diagnose


def test_a_reasoning_model_is_asked_without_a_temperature(diagnose, server):
    flags = ["--max_tokens=500", "--system=Be brief.", '--extra_body={"reasoning_effort": "low"}']
    flags.append("--model_version=1")
    result = diagnose("reasoner", *flags, a="plain plain plain")
    assert (result["rule"], result["real"]["a"]["accuracy"]["value"]) == ("chat", 100)
    assert ["temperature" in body for body in server.bodies] == [True] + [False] * 4
    last = server.bodies[-1]
    assert (last["max_completion_tokens"], last["reasoning_effort"]) == (500, "low")
    assert last["messages"][0] == {"role": "system", "content": "Be brief."}
    assert result["tokens"] == {"prompt": 300, "completion": 21, "reasoning": 15}
    assert diagnose("reasoner", *flags, a="plain plain plain") == result
    assert len(server.bodies) == 5


def test_the_limit_keeps_its_older_name_where_that_is_known_and_is_never_dropped(diagnose, server):
    assert diagnose("old", "--max_tokens=9", a="plain plain")["failures"] == {}
    assert [body.get("max_tokens") for body in server.bodies] == [9, 9]
    assert "is too large" in diagnose("m", "--max_tokens=9001", a="plain")
    assert "cannot set stream" in diagnose("m", '--extra_body={"stream": true}', a="plain")


def test_each_failure_has_its_kind_and_only_the_network_is_tried_again(diagnose, server):
    for calls in (8, 10):
        result = diagnose(
            "m", "--retries=1", "--model_version=1", a="plain refuse filter policy long ponder down"
        )
        counts = {kind: found["questions"] for kind, found in result["failures"].items()}
        assert counts == {"refused": 3, "cut_off": 1, "reasoning_only": 1, "network": 1}
        assert len(server.bodies) == calls
    assert "I can't help with that." in result["failures"]["refused"]["reason"]
    assert result["failures"]["cut_off"]["first"] == "a/4" and result["tokens"]["prompt"] == 500
    assert (result["real"]["a"]["failed"], result["real"]["a"]["accuracy"]["value"]) == (
        1,
        pytest.approx(100 / 6),
    )


def test_a_source_that_fails_does_not_stop_the_others(diagnose, server):
    result = diagnose(
        "m", "--model_version=1", a="down " * 100, b="plain " * 3, c="refuse " * 70 + "plain"
    )
    assert [real["failed"] for real in result["real"].values()] == [100, 0, 0]
    assert result["failures"]["not_asked"]["questions"] == 36 and len(server.bodies) == 64 + 74


def test_a_dry_run_counts_what_is_not_cached_and_asks_nothing(diagnose, server, tmp_path):
    planned = diagnose("m", "--dry_run", "--max_tokens=50", a="plain plain plain")
    assert (planned["calls"], planned["max_completion_tokens"]) == (3, 150)
    assert 3 * 255 < planned["prompt_tokens"] < 3 * 300  # One tile each.
    assert not server.bodies and not (tmp_path / "cache").exists()
    diagnose("m", "--model_version=1", a="plain plain")
    assert diagnose("m", "--dry_run", "--model_version=1", a="plain plain plain")["calls"] == 1


def test_a_judge_gets_text_alone_and_is_asked_once(diagnose, server):
    for _ in range(2):
        result = diagnose(
            "m", "--judge=openai:reasoner", '--judge_settings={"version": "1"}', a="plain synonym"
        )
    assert (result["real"]["a"]["accuracy"]["value"], result["real"]["a"]["judged_right"]) == (
        100,
        1,
    )
    counts = dict(unsettled=1, right=1, failed=0, clear=1, agreement=100)
    assert result["judge"] == {"model": "openai:reasoner", **counts}
    judged = [b["messages"][0]["content"] for b in server.bodies if "max_completion_tokens" in b]
    assert len(judged) == 2 and not any("Red?" in text for text in judged)
    assert all(isinstance(text, str) for text in judged)
