"""Local stand-ins for a service with OpenAI's API and for `vllm`, and small sources for them."""

import contextlib
import http.server
import json
import os
import shlex
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image


def completion(content, finish_reason="stop", message=None, **more):
    said = {"role": "assistant", "content": content, **(message or {})}
    return 200, {"choices": [{"message": said, "finish_reason": finish_reason, **more}]}


def prompt_of(body):
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else content[1]["text"]


def write_pairs(answer):
    """Replies as a writer and checker who give that answer to everything."""

    def respond(prompt):
        if prompt.startswith("Write"):
            asked = (f"What is thing {n}?" for n in range(3))
            return "\n".join(json.dumps({"question": text, "answer": answer}) for text in asked)
        return "Yes." if prompt.startswith("Someone") else answer

    return respond


def write_source(folder, count=4, answer="cat", shade=0):
    """Each image has one question, with its number in it."""
    folder.mkdir(parents=True, exist_ok=True)
    for n in range(count):
        Image.new("RGB", (16 + n, 16), (shade, 9, 9)).save(folder / f"{n}.png")
    rows = [f"{n}.png,What is thing {n}?,{answer.format(n)}" for n in range(count)]
    (folder / "q.csv").write_text("\n".join(["image,question,answer", *rows]))
    return folder


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.headers.append(self.headers)
        self.server.bodies.append(body)
        reply = self.server.respond(body)
        status, content, *headers = completion(reply) if isinstance(reply, str) else reply
        with contextlib.suppress(ConnectionError):  # The client has given up.
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **dict(*headers)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )

    def log_message(self, *_):
        pass


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def serve(cache, monkeypatch):
    """Starts a server. From a request's body it makes text, or a status, a body and any headers."""
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)

    def start(respond=lambda _: "cat"):
        server = stack.enter_context(_Server(("127.0.0.1", 0), _Handler))
        server.respond, server.bodies, server.headers = respond, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return server

    with contextlib.ExitStack() as stack:
        yield start


class _Vllm:
    """The programs in `folder`, which `environment` puts on PATH, and what their servers saw."""

    def __init__(self, folder):
        self.folder = folder
        script = Path(__file__).with_name("vllm_stand_in.py")
        self.add_program("vllm", f'exec {shlex.join([sys.executable, str(script)])} "$@"')
        self.environment = {
            "PATH": f"{folder}:{os.environ['PATH']}",
            "STAND_IN_NOTES": str(folder),
            "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"],
        }

    def add_program(self, name, code):
        (self.folder / name).write_text(f"#!/bin/sh\n{code}\n")
        (self.folder / name).chmod(0o755)

    def write_model(self, name="model", weight_bytes=8):
        """Returns the SPEC of a folder that looks like a model's."""
        (folder := self.folder / name).mkdir(exist_ok=True)
        config = {"text_config": {"num_attention_heads": 32}, "vision_config": {}}
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "tokenizer.json").write_text('{"added_tokens": [{"content": "<image>"}]}')
        (folder / "model.safetensors").write_bytes(bytes(weight_bytes))
        return f"vllm:{folder}"

    def list_servers(self):
        """Returns each one's `flags`, `environment`, `pids` and `requests`, the oldest first."""
        notes = (file.read_text().split("\n")[:-1] for file in sorted(self.folder.glob("*.jsonl")))
        return [
            SimpleNamespace(**json.loads(first), requests=list(map(json.loads, rest)))
            for first, *rest in filter(None, notes)
        ]

    def list_running(self):
        """A process that has ended and awaits its parent does not count."""
        running = []
        for pid in (pid for server in self.list_servers() for pid in server.pids):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX":
                    running.append(pid)
        return running

    def wait_until(self, condition):
        deadline = time.monotonic() + 200
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.fixture
def vllm(cache, tmp_path_factory, monkeypatch):
    """Puts `vllm_stand_in.py` on PATH as `vllm`. None of its processes may outlive the test."""
    found = _Vllm(tmp_path_factory.mktemp("vllm"))
    for name, value in found.environment.items():
        monkeypatch.setenv(name, value)
    yield found
    found.wait_until(lambda: not found.list_running())
