"""A SmolVLM through transformers' own `generate`, in left-padded batches of like length."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import torch
import transformers
from measuring import THREADS
from PIL import Image
from transformers.modeling_outputs import BaseModelOutputWithPooling

from crossvqa.chat.interface import Reply, Request

DEVICE, DTYPE = ("cuda", torch.bfloat16) if jax.default_backend() == "gpu" else ("cpu", torch.float)
# On a CPU, larger batches are no faster.
_BATCH = 16 if DEVICE == "cpu" else 128

torch.set_num_threads(THREADS)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@functools.cache
def _load(name: str, **options: bool) -> tuple[Any, Any]:
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=DTYPE)
    processor = transformers.AutoProcessor.from_pretrained(name, **options)
    processor.tokenizer.padding_side = "left"
    return model.to(DEVICE), processor


class BatchedModel:
    """A back end that takes the likeliest token. A call's requests must be of one kind.

    Args:
        options: For the processor, which must make one tile of an image.
        encodes_once: Runs the processor and the tower once an image, which transformers leaves to
            its user. Otherwise they run once a request.

    Attributes:
        first_logits: Those of each reply's first token, in the last call.
    """

    def __init__(self, name: str, options: Mapping[str, bool], encodes_once: bool) -> None:
        self._model, self._processor = _load(name, **options)
        self._encodes_once, self._encoded = encodes_once, {}
        self.first_logits: dict[int, Any] = {}

    def complete(self, images: Sequence[Image.Image], requests: Sequence[Request]) -> list[Reply]:
        order = sorted(range(len(requests)), key=lambda n: len(self._text(requests[n])))
        replies = {}
        with torch.inference_mode():
            for start in range(0, len(order), _BATCH):
                batch = {n: requests[n] for n in order[start : start + _BATCH]}
                inputs = self._inputs([images[n] for n in batch], list(batch.values()))
                reply = self._write if requests[0].max_tokens else self._score
                replies |= zip(batch, reply(inputs, batch), strict=True)
        return [replies[n] for n in range(len(requests))]

    def _text(self, request: Request) -> str:
        content = [{"type": "image"}, {"type": "text", "text": request.prompt}]
        turns = [{"role": "user", "content": content}]
        text = self._processor.apply_chat_template(turns, add_generation_prompt=True)
        return f"{text} {request.start}" if request.start else text

    def _inputs(self, images: Sequence[Image.Image], requests: Sequence[Request]) -> Any:
        texts, options = list(map(self._text, requests)), {"padding": True, "return_tensors": "pt"}
        if not self._encodes_once:
            return self._processor([[i] for i in images], texts, **options).to(DEVICE, DTYPE)
        whole = self._processor.replace_image_token({"rows": [[0]], "cols": [[0]]}, 0)
        texts = [text.replace(self._processor.image_token, whole) for text in texts]
        inputs = self._processor.tokenizer(texts, **options).to(DEVICE)
        encoded = BaseModelOutputWithPooling(pooler_output=list(map(self._encode, images)))
        return {**inputs, "mm_encoder_outputs": {"image": encoded}}

    def _encode(self, image: Image.Image) -> Any:
        if (key := image.tobytes()) not in self._encoded:
            pixels = self._processor.image_processor([image], return_tensors="pt")["pixel_values"]
            [self._encoded[key]] = self._model.get_image_features(pixels.to(DEVICE)).pooler_output
        return self._encoded[key]

    def _write(self, inputs: Any, batch: dict[int, Request]) -> list[Reply]:
        first, tokenizer = next(iter(batch.values())), self._processor.tokenizer
        ends = [tokenizer.eos_token_id, *self._ending_in(first.ends)]
        output = self._model.generate(
            **inputs,
            max_new_tokens=first.max_tokens,
            do_sample=False,
            eos_token_id=ends,
            output_logits=True,
            return_dict_in_generate=True,
        )
        self.first_logits |= zip(batch, output.logits[0].float().cpu().numpy(), strict=True)
        tokens = output.sequences[:, inputs["input_ids"].shape[1] :]
        texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return [Reply((r.start + t).strip()) for r, t in zip(batch.values(), texts, strict=True)]

    def _score(self, inputs: Any, batch: dict[int, Request]) -> list[Reply]:
        encode = functools.partial(self._processor.tokenizer.encode, add_special_tokens=False)
        counts, mask = (
            [len(encode(f" {r.start}")) for r in batch.values()],
            inputs["attention_mask"],
        )
        positions, kept = (mask.cumsum(-1) - 1).clip(0), max(counts)
        logits = self._model(**inputs, position_ids=positions, logits_to_keep=kept + 1).logits
        scores = logits[:, :-1].log_softmax(-1).gather(-1, inputs["input_ids"][:, -kept:, None])
        each = zip(batch.values(), scores, counts, strict=True)
        return [Reply(request.start, float(own[-count:].sum())) for request, own, count in each]

    @functools.cache  # noqa: B019 (The model lives as long as the benchmark.)
    def _ending_in(self, marks: str) -> list[int]:
        tokenizer = self._processor.tokenizer
        texts = tokenizer.batch_decode(
            [[token] for token in range(len(tokenizer))] if marks else []
        )
        return [token for token, text in enumerate(texts) if any(mark in text for mark in marks)]
