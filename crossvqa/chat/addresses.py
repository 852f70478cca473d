"""Where an endpoint is, which key may go there, and what a run keeps of both."""

import os
import re
from urllib.parse import urlsplit

from crossvqa.errors import InputError, spell_argument

OPENAI = "https://api.openai.com/v1"

# Put before each address in a stored run's settings, so that it is never called.
_STORED = "stored:"
_QUOTED_URL = re.compile(r"""(['"])(https?://(?:(?!\1)\S)*)\1""", re.I)
_KEY_NAME = re.compile(r"""(api_key_env['"]?\s*[=:][\s\\]*)(['"]\w*['"]|%[\w/.]+)""")


def check(base_url: str | None, api_key_env: str | None) -> None:
    """Refuses a malformed address or variable, and repeats neither, since it may be a secret."""
    if base_url and not re.fullmatch(rf"({_STORED})?https?://\S+", base_url, re.I):
        raise InputError("an endpoint's address must start with http:// or https://")
    if api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", api_key_env):
        raise InputError("api_key_env takes the name of an environment variable, and not the key")


def resolve(base_url: str | None) -> str:
    """Returns the address to call: the given one, the environment's, or OpenAI's."""
    return base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI


def remove_secrets(url: str) -> str:
    """Returns an address without its user, password and query.

    >>> remove_secrets("https://ann:p@ss@example.org:8443/v1?key=1")
    'https://example.org:8443/v1'
    """
    return re.sub(r"[?#].*", "", re.sub(r"//.*@", "//", url))


def is_openais(url: str) -> bool:
    """Returns whether OpenAI's environment variables are meant for this address."""
    scheme, host = _parse_origin(url)
    is_own = scheme == "https" and f".{host}".endswith(".api.openai.com")
    return is_own or _parse_origin(url) == _parse_origin(resolve(None))


def find_key(name: str, base_url: str | None, api_key_env: str | None) -> str | None:
    """Returns the key that may go to a model's address, if there is one."""
    if (url := resolve(base_url)).startswith(_STORED):
        raise InputError(
            f"the run asked {name} at {url.removeprefix(_STORED)}, and an address from a stored "
            f"run is never called unasked. Give it as {spell_argument('base_url')}, or in that "
            "model's own settings"
        )
    if api_key_env:
        if not (key := os.environ.get(api_key_env)):
            raise InputError(f"the variable that api_key_env names for {name} is not set")
        return key
    key = os.environ.get("OPENAI_API_KEY") if is_openais(url) else None
    if not key and url == OPENAI:
        raise InputError(
            f"{name} needs OPENAI_API_KEY, or {spell_argument('base_url')} for your server"
        )
    return key


def remove_secrets_from(gin_text: str) -> str:
    """Returns settings with no user, password or query in their addresses."""
    return _QUOTED_URL.sub(lambda url: f"{url[1]}{remove_secrets(url[2])}{url[1]}", gin_text)


def withhold(gin_text: str) -> str:
    """Returns a stored run's settings with no address that can be called, and no key's name."""
    marked = _QUOTED_URL.sub(rf"\1{_STORED}\2\1", remove_secrets_from(gin_text))
    return _KEY_NAME.sub(r"\1''", marked)


def _parse_origin(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError("an endpoint's address is not a valid URL") from error
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()
