"""Takes the place of `vllm serve`, which needs an accelerator.

It takes only flags that vLLM has, demands the key, and notes every request. Like vLLM it has a
worker process, and this one ignores SIGTERM. $STAND_IN says who replies:

    (unset)  It does itself, with the colour in the middle of the image.
    real     `transformers serve`, with the model's own weights.
    stall    Nobody, though it is ready.
    hang     Nobody, and it never gets ready.
    crash    Nobody: it fails to start.
    die      It does itself, and ends at the third request.
"""

import argparse
import base64
import contextlib
import http.client
import http.server
import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time

from PIL import Image

MODE = os.environ.get("STAND_IN")
WORKER = "(EngineCore pid=7) ERROR 01-31 12:00:00 [core.py:90] "


def parse_flags():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model")
    kinds = {
        str: "host served-model-name generation-config",
        int: "port tensor-parallel-size data-parallel-size max-model-len max-num-batched-tokens "
        "max-num-seqs",
        json.loads: "limit-mm-per-prompt mm-processor-kwargs default-chat-template-kwargs",
    }
    for kind, names in kinds.items():
        for name in names.split():
            parser.add_argument(f"--{name}", type=kind)
    for name in ("enable-prefix-caching", "disable-chunked-mm-input", "disable-uvicorn-access-log"):
        parser.add_argument(f"--{name}", action="store_true")
    return parser.parse_args()


def crash():
    """Its log has the form of vLLM's, where the cause is far from the end."""
    frames = ["Traceback (most recent call last):", *['  File "a.py", line 1', "    run()"] * 40]
    for line in ("EngineCore failed to start.", *frames, "ValueError: RESOURCE_EXHAUSTED in HBM"):
        print(WORKER + line)
    print(*frames, "RuntimeError: Engine core initialization failed.", sep="\n", file=sys.stderr)
    print(f"The key was {os.environ['VLLM_API_KEY']}")
    sys.exit(1)


def reply(body):
    content = body["messages"][-1]["content"]
    if isinstance(content, str):
        return "Yes."
    picture = base64.b64decode(content[0]["image_url"]["url"].partition(",")[2])
    image, prompt = Image.open(io.BytesIO(picture)).convert("RGB"), content[1]["text"]
    middle = image.getpixel((image.width // 2, image.height // 2))
    color = ["red", "green", "blue"][middle.index(max(middle))]
    if prompt.startswith("Write"):
        return json.dumps({"question": "What color is it?", "answer": color})
    return "Yes." if prompt.startswith("Someone") else color


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(*(self.forward() if MODE == "real" else (200, b"")))

    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        body, server = json.loads(content), self.server
        if self.headers["Authorization"] != f"Bearer {os.environ['VLLM_API_KEY']}":
            return self.send(401, b"{}")
        if body["model"] != server.flags.served_model_name:
            return self.send(404, b"{}")
        with server.lock:
            server.count += 1
            if MODE == "die" and server.count == 3:
                print(WORKER + "RuntimeError: the chip has halted")
                os.kill(os.getpid(), signal.SIGKILL)
            note({"body": body, "headers": {k.lower(): v for k, v in self.headers.items()}})
        if MODE == "stall":
            signal.pause()
        if MODE == "real":
            return self.send(*self.forward(content))
        choice = {"message": {"content": reply(body)}, "finish_reason": "stop"}
        return self.send(200, json.dumps({"choices": [choice]}).encode())

    def forward(self, content=None):
        inner = http.client.HTTPConnection("127.0.0.1", self.server.inner_port)
        with contextlib.closing(inner), contextlib.suppress(ConnectionError):
            inner.request(self.command, self.path, content, {"Content-Type": "application/json"})
            response = inner.getresponse()
            return response.status, response.read()
        return 503, b""

    def send(self, status, content):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size, count, lock = 1024, 0, threading.Lock()


def note(fields):
    with open(f"{os.environ['STAND_IN_NOTES']}/{STARTED}.jsonl", "a") as file:
        file.write(json.dumps(fields) + "\n")


def start_real_server(model):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model]
    command += ["--host=127.0.0.1", f"--port={port}", "--device=cpu", "--dtype=float32"]
    quiet = {"HF_HUB_DISABLE_UPDATE_CHECK": "1", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, env=os.environ | quiet), port


def main():
    flags, inner_port = parse_flags(), None
    children = [subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"])]
    if MODE == "real":
        real, inner_port = start_real_server(flags.model)
        children.append(real)
    pids = [os.getppid(), os.getpid(), *(child.pid for child in children)]
    ours = ("VLLM_", "TPU_", "JAX_PLATFORMS", "GLOO_", "HF_HUB_OFFLINE", "STAND_IN")
    environment = {name: value for name, value in os.environ.items() if name.startswith(ours)}
    note({"flags": vars(flags), "environment": environment, "pids": pids})
    if MODE == "crash":
        crash()
    if MODE == "hang":
        signal.pause()
    server = Server((flags.host, flags.port), Handler)
    server.flags, server.inner_port = flags, inner_port
    server.serve_forever()


if __name__ == "__main__":
    STARTED = time.time_ns()
    main()
