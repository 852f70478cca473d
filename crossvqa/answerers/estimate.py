"""How many tokens some questions would take, before any is asked."""

import math
from collections.abc import Sequence

from crossvqa.answerers.chat import ChatSettings
from crossvqa.answerers.outside import prompt_for
from crossvqa.answerers.query import Query, image_pixels, read_each_image

CHARACTERS_A_TOKEN = 4

_TOKENS_A_TURN = 7
# OpenAI's published count for GPT-4o at high detail.
_BASE_TOKENS, _TILE_TOKENS, _TILE, _SHORT_SIDE, _LONG_SIDE = 85, 170, 512, 768, 2048


def prompt_tokens(queries: Sequence[Query], settings: ChatSettings) -> int:
    """An estimate, since every model has its own tokenizer and its own price for an image."""
    images, _ = read_each_image(lambda query: image_tokens(*image_pixels(query).size), queries)
    texts = (prompt_for(query, settings.prompt) + (settings.system or "") for query in queries)
    words = sum(math.ceil(len(text) / CHARACTERS_A_TOKEN) + _TOKENS_A_TURN for text in texts)
    return words + sum(images.get(query.image, 0) for query in queries)


def image_tokens(width: int, height: int) -> int:
    """
    >>> image_tokens(1024, 1024), image_tokens(2048, 4096)
    (765, 1105)
    """
    scale = min(1, _LONG_SIDE / max(width, height), _SHORT_SIDE / min(width, height))
    tiles = math.prod(math.ceil(side * scale / _TILE) for side in (width, height))
    return _BASE_TOKENS + _TILE_TOKENS * tiles
