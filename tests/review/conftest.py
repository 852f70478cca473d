import os
import re
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import uvicorn

from crossvqa.chat.queries import Query
from crossvqa.diagnosis.question_set import Item
from crossvqa.review.sample import ReviewQueue
from crossvqa.review.server import _build_app, listen
from crossvqa.review.verdicts import VerdictStore
from crossvqa.runtime.paths import Path


@pytest.fixture
def serve(run):
    """Starts `crossvqa review` on the run. The process has its link as `url`."""
    servers = []

    def start(*arguments, port=0, **environment):
        command = [sys.executable, "-m", "crossvqa", "review", run, f"--port={port}", *arguments]
        server = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
        )
        servers.append(server)
        server.url = re.search(r"http\S+", server.stdout.readline())[0]
        return server

    yield start
    for server in servers:
        server.kill()
        server.communicate()


@pytest.fixture
def site(tmp_path, image):
    """Serves questions with the given answers from a thread, which takes no time to start.

    Question n has the id `qn`. A blank answer is none. The verdicts go to `tmp_path`.
    """
    file, running = str(image(tmp_path / "image.png")), []

    def start(answers=("no", "no", "no"), blind=False, token=None):
        items = [
            Item(f"q{n}", Query("drawn", "image", file, f"Question {n}?"), [answer] * bool(answer))
            for n, answer in enumerate(answers)
        ]
        app = _build_app(ReviewQueue(VerdictStore(Path(tmp_path)), items, 1, blind), token)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        listener = listen("127.0.0.1", 0)
        running.append((server, thread := threading.Thread(target=server.run, args=[[listener]])))
        thread.start()
        return SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}/")

    yield start
    for server, thread in running:
        server.should_exit = True
        thread.join()
