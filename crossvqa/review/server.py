"""The review server: its page, its routes, and who may reach them with what requests."""

import contextlib
import ipaddress
import os
import secrets
import socket
from collections.abc import Awaitable, Callable
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

import uvicorn
from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

from crossvqa.chat.queries import read_image_bytes
from crossvqa.data.image_files import UnreadableImageError
from crossvqa.data.images import encode_preview, load_image
from crossvqa.errors import InputError
from crossvqa.review.sample import ReviewQueue
from crossvqa.review.verdicts import Verdict, normalize_reviewer
from crossvqa.runtime.progress import announce

_SIDE, _ZOOMED_SIDE = 1600, 4096

_Text = Annotated[str, Body()]

_TOKEN_VARIABLE = "CROSSVQA_REVIEW_TOKEN"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}

_MAX_BODY_BYTES = 2**14
_COOKIE = "crossvqa_review"
_OLD_LINK = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Review questions</title>
<h1>This link does not open the review</h1>
<p>It is old, or its end is cut off. Ask for the latest link, and open the whole of it.
Your saved verdicts are safe: give the same name to go on.</p>
"""


def serve(queue: ReviewQueue, host: str, listener: socket.socket) -> None:
    """Announces the link, and serves until interrupted."""
    token = choose_token(host)
    link = _make_link(host, listener.getsockname()[1], token)
    config = uvicorn.Config(_build_app(queue, token), log_level="warning")
    announce(f"{len(queue.items):,} questions await review at {link}\nCtrl-C stops.")
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def listen(host: str, port: int) -> socket.socket:
    """Opens the socket to serve on. Port 0 takes a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from error


def choose_token(host: str) -> str | None:
    """Returns the user's token; else a new one, unless only this machine can connect."""
    if token := os.environ.get(_TOKEN_VARIABLE):
        return token
    return None if _is_loopback(host) else secrets.token_hex(16)


def _make_link(host: str, port: int, token: str | None) -> str:
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    elif ":" in host:
        host = f"[{host}]"
    query = f"?token={quote(token)}" if token else ""
    return f"http://{host}:{port}/{query}"


def _build_app(queue: ReviewQueue, token: str | None) -> FastAPI:
    app = FastAPI(openapi_url=None)  # Its documentation pages load scripts from another host.

    @app.middleware("http")
    async def guard(request: Request, go_on: Callable[[Request], Awaitable[Response]]) -> Response:
        response = _turn_away(request, token) or await go_on(request)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-cache")  # Scripts must match the server.
        return response

    for kind, status in ((InputError, 400), (UnreadableImageError, 404), (OSError, 503)):
        app.exception_handler(kind)(lambda _, error, s=status: _refuse(s, str(error)))

    @app.post("/api/next")
    def hand_out(reviewer: _Text, skip: _Text = "", back: _Text = "") -> dict[str, Any]:
        return queue.hand_out(normalize_reviewer(reviewer), skip, back)

    @app.post("/api/reveal")
    def reveal(id: _Text, reviewer: _Text, guess: _Text = "") -> dict[str, Any]:
        return queue.reveal(id, normalize_reviewer(reviewer), " ".join(guess.split()))

    @app.post("/api/verdict")
    def record(
        id: _Text,
        reviewer: _Text,
        relevant: _Text = "",
        correct: _Text = "",
        answer: _Text = "",
        replaces: Annotated[dict[str, str] | None, Body()] = None,
    ) -> dict[str, Any]:
        own = " ".join(answer.split())
        queue.submit(Verdict(id, normalize_reviewer(reviewer), relevant, correct, own), replaces)
        return hand_out(reviewer)

    @app.get("/images/{question_id}")
    def image(question_id: str, full: bool = False) -> Response:
        if question_id not in queue.items:
            return _refuse(404, "that question is not in the sample")
        content = read_image_bytes(queue.items[question_id].query)
        shown = encode_preview(load_image(content), _ZOOMED_SIDE if full else _SIDE)
        return Response(shown, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    app.mount("/", StaticFiles(directory=f"{os.path.dirname(__file__)}/page", html=True))
    return app


def _turn_away(request: Request, token: str | None) -> Response | None:
    """Returns the response to a request that may not go on, or None if it may."""
    headers = request.headers
    if token and _matches(request.query_params.get("token", ""), token):
        response = RedirectResponse("./", 303)  # The token leaves the address bar.
        response.set_cookie(_COOKIE, token, httponly=True, samesite="lax")
        return response
    bearer = headers.get("authorization", "").removeprefix("Bearer ")
    if token and not any(_matches(t, token) for t in (request.cookies.get(_COOKIE, ""), bearer)):
        if "text/html" in headers.get("accept", ""):
            return HTMLResponse(_OLD_LINK, 401)
        return _refuse(401, "open the whole link that `crossvqa review` printed, with its token")
    # Another site's name can be made to resolve to this machine.
    if not token and not _is_loopback(request.url.hostname or ""):
        return _refuse(403, f"set {_TOKEN_VARIABLE} to serve under another name than localhost")
    if request.method in ("GET", "HEAD"):
        return None
    origin = headers.get("origin")
    if origin is not None and urlsplit(origin).netloc != headers.get("host"):
        return _refuse(403, "another site may not write here")
    if headers.get("content-type", "").partition(";")[0] != "application/json":
        return _refuse(415, "send JSON")
    length = headers.get("content-length", "")
    if "transfer-encoding" in headers or not length.isdecimal() or int(length) > _MAX_BODY_BYTES:
        return _refuse(413, f"send a Content-Length of at most {_MAX_BODY_BYTES}")
    return None


def _refuse(status: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status)


def _matches(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(), token.encode())


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
