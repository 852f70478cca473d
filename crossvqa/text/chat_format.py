"""How a SmolVLM's own template and tokenizer lay out one turn about one image."""

import re
from collections.abc import Iterable
from typing import Any

import jinja2.sandbox
import tokenizers

from crossvqa.runtime.smolvlm import Files

_IMAGE, _AROUND, _WHOLE = "<image>", "<fake_token_around_image>", "<global-img>"


class ControlTokens:
    """A caption or a reply could spell one of a model's control tokens, such as <image>."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._marks = re.compile("|".join(re.escape(t) for t in tokens if t[0] in "<[") or "(?!)")

    def broken_up(self, text: str) -> str:
        """
        >>> ControlTokens(["<image>"]).broken_up("an <image> tag")
        'an < image> tag'
        """
        return self._marks.sub(lambda mark: f"{mark[0][0]} {mark[0][1:]}", text)


def chat_turns(prompt: str, system: str | None, has_image: bool = True) -> list[dict[str, Any]]:
    """Returns one turn, as a model's template takes it."""
    turns = {"system": [{"type": "text", "text": system}]} if system else {}
    image = [{"type": "image"}] if has_image else []
    turns["user"] = [*image, {"type": "text", "text": prompt}]
    return [{"role": role, "content": content} for role, content in turns.items()]


class ChatFormat:
    """
    Attributes:
        image_token: Stands where each of an image's vectors goes.
        end_tokens: Any of them ends a reply. The first is the one that the model was taught.
    """

    def __init__(self, files: Files, system: str | None = None) -> None:
        self.tokenizer = tokenizers.Tokenizer.from_file(str(files.folder / "tokenizer.json"))
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        added = self.tokenizer.get_added_tokens_decoder().values()
        self._controls = ControlTokens(token.content for token in added)
        self._system = system and self._controls.broken_up(system)
        self._names = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in files.settings("tokenizer_config").items()
            if name.endswith("_token")
        }
        # The options are those with which transformers renders a template.
        jinja = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self._template = jinja.from_string(_template(files))
        [self.image_token] = self._encode(_IMAGE)
        named = self._encode(self._names.get("eos_token") or "")
        ends = files.settings("generation_config").get("eos_token_id") or []
        self.end_tokens: list[int] = [*named, *(ends if isinstance(ends, list) else [ends])]

    def head(self, rows: int, columns: int, tile_length: int) -> list[int]:
        """The tokens to the end of an image, which is seen in so many tiles and then whole."""
        tile = _IMAGE * tile_length
        lines = [
            "".join(f"{_AROUND}<row_{r + 1}_col_{c + 1}>{tile}" for c in range(columns)) + "\n"
            for r in range(rows)
        ]
        tiles = "".join(lines) + "\n" * bool(lines)
        return self._encode(f"{self._around('')[0]}{tiles}{_AROUND}{_WHOLE}{tile}{_AROUND}")

    def tail(self, prompt: str) -> list[int]:
        """The tokens from the end of the image to where the reply begins."""
        return self._encode(self._around(self._controls.broken_up(prompt))[1])

    def without_image(self, prompt: str) -> list[int]:
        """Returns all the tokens before the reply, for a prompt that has no image."""
        return self._encode(self._around(self._controls.broken_up(prompt), has_image=False)[0])

    def reply(self, text: str) -> list[int]:
        return self._encode(text and f" {self._controls.broken_up(text)}")

    def decode(self, tokens: Iterable[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    def _around(self, prompt: str, has_image: bool = True) -> list[str]:
        turns = chat_turns(prompt, self._system, has_image)
        text = self._template.render(messages=turns, add_generation_prompt=True, **self._names)
        return text.split(_IMAGE, 1)

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)


def _template(files: Files) -> str:
    if (file := files.folder / "chat_template.jinja").exists():
        return file.read_text("utf-8")
    for name in ("chat_template", "tokenizer_config"):
        if template := files.settings(name).get("chat_template"):
            return str(template)
    raise ValueError("it has no chat template; take the model's Instruct version")
