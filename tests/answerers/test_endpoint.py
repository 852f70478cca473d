import http.server
import json
import threading
import time
from collections import Counter

import pytest

from crossvqa import InputError
from crossvqa.answerers import endpoint
from crossvqa.answerers.cache import CachedAnswerer
from crossvqa.answerers.chat import ChatSettings
from crossvqa.answerers.query import Query
from crossvqa.runtime.paths import Path

KEY = "sk-not-to-be-stored"


class Moody(http.server.BaseHTTPRequestHandler):
    """A question lists what happens at each attempt, and its last word is repeated."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        script = body["messages"][0]["content"][1]["text"].splitlines()[0]
        self.server.attempts[script] += 1
        act = script.split()[: self.server.attempts[script]][-1]
        if act == "slow":
            self.server.closing.wait(30)
            return
        content = {"empty": " ", "null": None}.get(act, act)
        reply = {"choices": [] if act == "choiceless" else [{"message": {"content": content}}]}
        reply = {"error": {"message": f"bad key {KEY}"}} if act.isdigit() else reply
        self.send_response(int(act) if act.isdigit() else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After", "7" if act == "429" else "")
        self.end_headers()
        self.wfile.write(b"<html>" if act == "garbled" else json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Moody) as found:
        found.requests, found.attempts, found.waits = [], Counter(), []
        found.closing = threading.Event()
        monkeypatch.setattr(endpoint, "time", type(time)("time"))
        endpoint.time.sleep = found.waits.append
        threading.Thread(target=found.serve_forever, daemon=True).start()
        yield found
        found.closing.set()
        found.shutdown()


@pytest.fixture
def ask(server, image, tmp_path):
    def ask(*scripts, color="red", refresh=False, **options):
        file = str(image(tmp_path / "image.png", color))
        url = f"http://127.0.0.1:{server.server_port}/v1"
        settings = ChatSettings(base_url=url, timeout=2, retries=2, **options)
        queries = [Query("a", "1", file, script) for script in scripts]
        return CachedAnswerer("openai:m", settings, Path(tmp_path / "cache"), refresh)(queries)

    return ask


def test_faults_are_retried_within_bounds_and_then_reported(ask, server, caplog):
    passing = [
        f"{act} cat" for act in ("429", "500", "empty", "null", "choiceless", "garbled", "slow")
    ]
    assert ask(*passing, "500", "empty", "400") == ["cat"] * 7 + [None] * 3
    assert server.attempts == dict.fromkeys(passing, 2) | {"500": 3, "empty": 3, "400": 1}
    assert 7 in server.waits and "gave no reply" in caplog.text and KEY not in caplog.text
    path, authorization, body = server.requests[0]
    assert (path, authorization) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (body["model"], body["temperature"]) == ("m", 0)
    assert body["messages"][0]["content"][0]["image_url"]["url"].startswith("data:image/jpeg")


def test_only_what_is_new_or_failed_is_asked_again(ask, server, tmp_path):
    assert ask("cat", "500 500 500 dog") == ["cat", None]
    assert ask("cat", "500 500 500 dog") == ["cat", "dog"]
    assert server.attempts["cat"] == 1
    ask("cat", color="blue"), ask("cat", prompt="{question}\nBriefly."), ask("cat", refresh=True)
    assert server.attempts["cat"] == 4
    assert all(KEY not in file.read_text() for file in (tmp_path / "cache").rglob("*.json"))


def test_a_refresh_that_fails_loses_nothing(ask):
    assert ask("cat 500") == ["cat"]
    assert ask("cat 500", refresh=True) == [None]
    assert ask("cat 500") == ["cat"]


def test_a_wrong_key_stops_at_once_and_is_not_shown(ask, server):
    with pytest.raises(InputError, match=r"401.*bad key \[key\]"):
        ask("401")
    assert server.attempts == {"401": 1}


def test_a_dead_server_is_not_asked_everything(ask, server):
    assert ask(*(f"400 {n}" for n in range(500))) == [None] * 500
    assert len(server.attempts) == 64
