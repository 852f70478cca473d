"""The review page and its routes."""

import contextlib
import os
import socket
from collections.abc import Awaitable, Callable
from typing import Annotated, Any
from urllib.parse import quote

import uvicorn
from fastapi import Body, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from crossvqa.chat.queries import read_image_bytes
from crossvqa.data.image_files import UnreadableImageError
from crossvqa.data.images import encode_preview, load_image
from crossvqa.errors import InputError
from crossvqa.review import access
from crossvqa.review.queue import ReviewQueue
from crossvqa.review.verdicts import Verdict, reviewer_name
from crossvqa.runtime.progress import announce

_SIDE, _ZOOMED_SIDE = 1600, 4096

_Text = Annotated[str, Body()]


def application(queue: ReviewQueue, token: str | None) -> FastAPI:
    app = FastAPI(openapi_url=None)  # Its documentation pages load scripts from another host.

    @app.middleware("http")
    async def guard(request: Request, go_on: Callable[[Request], Awaitable[Response]]) -> Response:
        response = access.turn_away(request, token) or await go_on(request)
        response.headers.update(access.HEADERS)
        return response

    for kind, status in ((InputError, 400), (UnreadableImageError, 404), (OSError, 503)):
        app.exception_handler(kind)(lambda _, error, s=status: access.refusal(s, str(error)))

    @app.post("/api/next")
    def hand_out(reviewer: _Text, skip: _Text = "") -> dict[str, Any]:
        return queue.next(reviewer_name(reviewer), skip)

    @app.post("/api/reveal")
    def reveal(id: Annotated[str, Body(embed=True)]) -> dict[str, Any]:
        return {"answers": list(queue.item(id).answers)}

    @app.post("/api/verdict")
    def record(
        id: _Text, reviewer: _Text, relevant: _Text = "", correct: _Text = "", answer: _Text = ""
    ) -> dict[str, Any]:
        own = " ".join(answer.split())
        queue.submit(Verdict(id, reviewer_name(reviewer), relevant, correct, own))
        return hand_out(reviewer)

    @app.post("/api/undo")
    def undo(id: _Text, reviewer: _Text) -> dict[str, Any]:
        queue.undo(id, reviewer_name(reviewer))
        return hand_out(reviewer)

    @app.get("/images/{question_id}")
    def image(question_id: str, full: bool = False) -> Response:
        if question_id not in queue.items:
            return access.refusal(404, "that question is not in the sample")
        content = read_image_bytes(queue.items[question_id].query)
        shown = encode_preview(load_image(content), _ZOOMED_SIDE if full else _SIDE)
        return Response(shown, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    app.mount("/", StaticFiles(directory=f"{os.path.dirname(__file__)}/page", html=True))
    return app


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from error


def serve(queue: ReviewQueue, host: str, listener: socket.socket) -> None:
    """Prints the link, and serves until interrupted."""
    token, is_v6 = access.token_for(host), ":" in host
    name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if is_v6 else host
    link = f"http://{name}:{listener.getsockname()[1]}/" + (
        f"?token={quote(token)}" if token else ""
    )
    config = uvicorn.Config(application(queue, token), log_level="warning")
    announce(f"{len(queue.items):,} questions await review at {link}\nCtrl-C stops.")
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
