"""Many requests to a SmolVLM or Idefics3 model at once, each paying only for its own tokens.

The requests are laid out as a tree of tokens under each image, in which a token attends to its
ancestors alone. So a prompt that several requests start with is computed once, and an image's
keys and values serve one call after another.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
import transformers
from PIL import Image

from crossvqa.answerers.chat import TEMPERATURE, TOP_K, Reply, Request
from crossvqa.answerers.recent import Recent, image_keys

# Attention grows with the square of a pack's size, and a small pack decodes few tokens a step.
_PACK_TOKENS = 1200
_CACHE_BYTES = 2**30


@dataclasses.dataclass(frozen=True)
class _Turn:
    """A request as tokens.

    Attributes:
        head: The keys and values up to the end of its image, by layer, kind, head and position.
        tail: The tokens after that, of which the last `start_length` are the request's `start`.
    """

    request: Request
    image_key: bytes
    head: Any
    tail: Sequence[int]
    start_length: int


class PackedDecoder:
    def __init__(self, model: Any, processor: Any) -> None:
        self._model, self._processor, self._tokenizer = model, processor, processor.tokenizer
        # An image's embeddings cost the most to compute, and take a twentieth of its head's room.
        self._embeddings, self._heads = Recent(_CACHE_BYTES), Recent(_CACHE_BYTES)
        ends = model.generation_config.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id}

    def complete(
        self, images: Sequence[Image.Image], texts: Sequence[str], requests: Sequence[Request]
    ) -> list[Reply]:
        """`texts` are the prompts in the model's chat template."""
        turns = map(self._turn, image_keys(images), images, texts, requests)
        return [
            reply
            for is_written, run in itertools.groupby(turns, lambda t: t.request.max_tokens > 0)
            for pack in _packs(run)
            for reply in (self._decode if is_written else self._score)(pack)
        ]

    def _turn(self, key: bytes, image: Image.Image, text: str, request: Request) -> _Turn:
        before, marker, after = text.partition(self._processor.image_token)

        def compute_head() -> Any:
            inputs = self._embeddings.get(key, lambda: self._embed(image, before + marker))
            sees = torch.ones(len(inputs), len(inputs), dtype=torch.bool).tril()
            self._forward(inputs, sees, cache := transformers.DynamicCache())
            return torch.stack([torch.cat([layer.keys, layer.values]) for layer in cache.layers])

        tail, start = (
            self._tokenizer.encode(part, add_special_tokens=False)
            for part in (after, request.start and f" {request.start}")
        )
        return _Turn(request, key, self._heads.get(key, compute_head), tail + start, len(start))

    def _embed(self, image: Image.Image, text: str) -> Any:
        model = self._model
        inputs = self._processor(images=[image], text=text, return_tensors="pt").to(model.device)
        [tokens], mask = inputs["input_ids"], inputs.get("pixel_attention_mask")
        seen = model.model.get_image_features(inputs["pixel_values"], mask).pooler_output
        embedded = model.get_input_embeddings()(tokens)
        embedded[tokens == model.config.image_token_id] = torch.cat(
            [t.flatten(0, -2) for t in seen]
        )
        return embedded

    def _forward(self, inputs: Any, sees: Any, cache: Any) -> Any:
        """`sees` has a row for each input, and a column for all that is in the cache after them."""
        sees = sees.to(self._model.device)
        # The cache goes by its place, since transformers is renaming that argument.
        output = self._model.model.text_model(
            None, sees[None, None], sees.sum(-1)[None] - 1, cache, inputs[None], use_cache=True
        )
        return output.last_hidden_state[0]

    def _read(self, tokens: Sequence[int], sees: Any, cache: Any) -> Any:
        embed = self._model.get_input_embeddings()
        return self._forward(embed(torch.tensor(tokens, device=self._model.device)), sees, cache)

    def _score(self, pack: "_Pack") -> list[Reply]:
        hidden = self._read(pack.tokens, pack.sees(), pack.cache())
        counts = [turn.start_length for turn in pack.turns]
        before = [n for path, c in zip(pack.paths, counts, strict=True) for n in path[-c - 1 : -1]]
        wanted = [token for turn in pack.turns for token in turn.tail[-turn.start_length :]]
        scores = self._model.lm_head(hidden[before]).float().log_softmax(-1)
        each = scores[range(len(wanted)), wanted].split(counts)
        return [
            Reply(turn.request.start, float(own.sum()))
            for turn, own in zip(pack.turns, each, strict=True)
        ]

    def _decode(self, pack: "_Pack") -> list[Reply]:
        tokens, sees, cache = pack.tokens, pack.sees(), pack.cache()
        requests, last = [turn.request for turn in pack.turns], [path[-1] for path in pack.paths]
        draws = [torch.Generator().manual_seed(request.seed or 0) for request in requests]
        written: list[list[int]] = [[] for _ in requests]
        totals, live = [0.0] * len(requests), list(range(len(requests)))
        while live:
            hidden = self._read(tokens, sees, cache)
            best = self._model.lm_head(hidden[last]).float().log_softmax(-1).topk(TOP_K)
            going_on = []
            for row, (n, scores) in enumerate(zip(live, best.values.cpu(), strict=True)):
                weights = (scores / TEMPERATURE).softmax(-1)
                is_drawn = requests[n].seed is not None
                rank = int(torch.multinomial(weights, 1, generator=draws[n])) if is_drawn else 0
                totals[n] += float(scores[rank])
                written[n].append(int(best.indices[row, rank]))
                if not self._is_whole(written[n], requests[n]):
                    going_on.append(row)
            live = [live[row] for row in going_on]
            itself = torch.eye(len(live), dtype=torch.bool)
            sees = torch.cat([sees[[last[row] for row in going_on]], itself], -1)
            tokens, last = [written[n][-1] for n in live], list(range(len(live)))
        texts = self._tokenizer.batch_decode(written, skip_special_tokens=True)
        return [
            Reply((request.start + text).strip(), total)
            for request, text, total in zip(requests, texts, totals, strict=True)
        ]

    def _is_whole(self, tokens: Sequence[int], request: Request) -> bool:
        if tokens[-1] in self._ends or len(tokens) >= request.max_tokens:
            return True
        return any(end in self._tokenizer.decode(tokens[-1]) for end in request.ends)


class _Pack:
    """The turns of one pass.

    Attributes:
        tokens: Those of their tails, each shared beginning once.
        paths: For each turn, the places of its tail in `tokens`.
    """

    def __init__(self) -> None:
        self.turns: list[_Turn] = []
        self.tokens: list[int] = []
        self.paths: list[list[int]] = []
        self._heads: dict[bytes, Any] = {}
        self._places: dict[tuple[bytes | int, int], int] = {}

    def add(self, turn: _Turn) -> None:
        path: list[int] = []
        for token in turn.tail:
            step = (path[-1] if path else turn.image_key, token)
            if step not in self._places:
                self._places[step] = len(self.tokens)
                self.tokens.append(token)
            path.append(self._places[step])
        self._heads[turn.image_key] = turn.head
        self.turns.append(turn)
        self.paths.append(path)

    def has_room_for(self, turn: _Turn) -> bool:
        others = (head for key, head in self._heads.items() if key != turn.image_key)
        return len(self.tokens) + sum(head.shape[-2] for head in others) < _PACK_TOKENS

    def cache(self) -> Any:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(torch.cat(list(self._heads.values()), -2)):
            cache.update(keys[None], values[None], layer)
        return cache

    def sees(self) -> Any:
        """For each token, which positions of the heads, and then which tokens, it attends to."""
        sizes = torch.tensor([head.shape[-2] for head in self._heads.values()])
        owners, count = torch.repeat_interleave(sizes), len(self.tokens)
        sees = torch.zeros(count, len(owners) + count, dtype=torch.bool)
        for (parent, _), place in self._places.items():
            if isinstance(parent, bytes):
                sees[place, : len(owners)] = owners == list(self._heads).index(parent)
            else:
                sees[place] = sees[parent]
            sees[place, len(owners) + place] = True
        return sees


def _packs(turns: Iterable[_Turn]) -> Iterator[_Pack]:
    pack = _Pack()
    for turn in turns:
        if not pack.has_room_for(turn):
            yield pack
            pack = _Pack()
        pack.add(turn)
    yield pack
