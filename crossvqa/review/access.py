"""Who may reach the review server, and with what requests."""

import ipaddress
import os
import secrets
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

TOKEN_VARIABLE = "CROSSVQA_REVIEW_TOKEN"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}

_MAX_BODY_BYTES = 2**14
_COOKIE = "crossvqa_review"


def token_for(host: str) -> str | None:
    """The user's token if they set one; else a new one, unless only this machine can connect."""
    return os.environ.get(TOKEN_VARIABLE) or (None if _is_loopback(host) else secrets.token_hex(16))


def turn_away(request: Request, token: str | None) -> Response | None:
    """The response to a request that may not go on."""
    headers = request.headers
    if token and _matches(request.query_params.get("token", ""), token):
        response = RedirectResponse("./", 303)  # The token leaves the address bar.
        response.set_cookie(_COOKIE, token, httponly=True, samesite="lax")
        return response
    bearer = headers.get("authorization", "").removeprefix("Bearer ")
    if token and not any(_matches(t, token) for t in (request.cookies.get(_COOKIE, ""), bearer)):
        return refusal(401, "open the whole link that `crossvqa review` printed, with its token")
    # Another site's name can be made to resolve to this machine.
    if not token and not _is_loopback(request.url.hostname or ""):
        return refusal(403, f"set {TOKEN_VARIABLE} to serve under another name than localhost")
    if request.method in ("GET", "HEAD"):
        return None
    origin = headers.get("origin")
    if origin is not None and urlsplit(origin).netloc != headers.get("host"):
        return refusal(403, "another site may not write here")
    if headers.get("content-type", "").partition(";")[0] != "application/json":
        return refusal(415, "send JSON")
    length = headers.get("content-length", "")
    if "transfer-encoding" in headers or not length.isdecimal() or int(length) > _MAX_BODY_BYTES:
        return refusal(413, f"send a Content-Length of at most {_MAX_BODY_BYTES}")
    return None


def refusal(status: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status)


def _matches(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(), token.encode())


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
