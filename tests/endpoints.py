"""A local stand-in for a service with OpenAI's API, and small sources to ask it about."""

import contextlib
import http.server
import json
import threading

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
