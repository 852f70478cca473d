"""Hugging Face's VQA and chat models behind one interface. This needs the `hf` extra.

Questions go one at a time, since padding changes the answers of some models, BLIP among them.
The SmolVLM family's `complete` takes many at once, which needs no padding.
"""

import collections
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers
from PIL import Image

from crossvqa.answerers import packed
from crossvqa.answerers.chat import ANSWER_TOKENS, TEMPERATURE, TOP_K, Reply, Request
from crossvqa.runtime import hub
from crossvqa.runtime.smolvlm import MODEL_TYPES
from crossvqa.text.chat_format import ControlTokens

_VQA_MODELS = transformers.MODEL_FOR_VISUAL_QUESTION_ANSWERING_MAPPING
# As many as a chunk of generation has. BLIP's take 1.8 MB each.
_CACHED_IMAGES = 256


class HuggingFaceModel:
    """A `ChatModel`. A VQA model, which follows no prompt, is best asked the bare question."""

    def __init__(self, name: str, processor_options: Mapping[str, Any]) -> None:
        self._model, self._processor, is_vqa = _load(name, processor_options)
        self._reply = _answer if is_vqa else _chat
        if is_vqa:
            self.answer_prompt = "{question}"
        self._is_vqa, self._packed = is_vqa, None
        if self._model.config.model_type in MODEL_TYPES:
            self._packed = packed.PackedDecoder(self._model, self._processor)
        tokenizer = self._processor.tokenizer
        marks = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
        self._as_text = ControlTokens(marks).broken_up

    def reply(self, images: list[Image.Image], prompts: list[str]) -> list[str]:
        pairs = zip(images, prompts, strict=True)
        with torch.inference_mode():
            return [self._reply(self._model, self._processor, *pair).strip() for pair in pairs]

    def complete(self, images: Sequence[Image.Image], requests: Sequence[Request]) -> list[Reply]:
        plain = [
            dataclasses.replace(r, prompt=self._as_text(r.prompt), start=self._as_text(r.start))
            for r in requests
        ]
        with torch.inference_mode():
            if self._packed:
                texts = [_in_template(self._processor, request.prompt) for request in plain]
                return self._packed.complete(images, texts, plain)
            return [self._complete(*pair) for pair in zip(images, plain, strict=True)]

    def _complete(self, image: Image.Image, request: Request) -> Reply:
        model, processor = self._model, self._processor
        if self._is_vqa:  # It can only answer.
            return Reply(_answer(model, processor, image, request.prompt).strip())
        opening = _in_template(processor, request.prompt)
        start = (" " * (not opening[-1].isspace()) + request.start) * bool(request.start)
        inputs = processor(images=[image], text=opening + start, return_tensors="pt")
        inputs = inputs.to(model.device)
        if not request.max_tokens:
            count = len(processor.tokenizer.encode(start, add_special_tokens=False))
            [scores] = model(**inputs).logits[:, -count - 1 : -1]
            return Reply(request.start, _log_probability(scores, inputs["input_ids"][0, -count:]))
        drawn = {"temperature": TEMPERATURE, "top_k": TOP_K} if request.seed is not None else {}
        with torch.random.fork_rng():
            torch.manual_seed(request.seed or 0)
            output = model.generate(
                **inputs,
                **drawn,
                do_sample=bool(drawn),
                max_new_tokens=request.max_tokens,
                stop_strings=list(request.ends) or None,
                tokenizer=processor.tokenizer,
                return_dict_in_generate=True,
                output_logits=True,
            )
        tokens = output.sequences[0, inputs["input_ids"].shape[1] :]
        text = request.start + processor.decode(tokens, skip_special_tokens=True)
        return Reply(text.strip(), _log_probability(torch.cat(output.logits), tokens))


def _log_probability(logits: Any, tokens: Any) -> float:
    return float(logits.float().log_softmax(-1)[range(len(tokens)), tokens].sum())


def _load(name: str, processor_options: Mapping[str, Any]) -> tuple[Any, Any, bool]:
    """Returns the model, its processor, and whether it is a VQA model."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with hub.model_folder(name, "config.json", ways_on="name a copy on disk, as hf:FOLDER"):
        try:
            is_vqa = type(transformers.AutoConfig.from_pretrained(name)) in _VQA_MODELS
            kind = "VisualQuestionAnswering" if is_vqa else "ImageTextToText"
            model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name)
            processor = transformers.AutoProcessor.from_pretrained(name, **processor_options)
        except ValueError as error:  # Its next lines list every architecture.
            cause = str(error).strip().partition("\n")[0]
            raise ValueError(f"it is no VQA or chat model: {cause}") from error
    # A CPU is slow in 16 bits.
    model = model.cuda() if torch.cuda.is_available() else model.float()
    if model.config.model_type == "blip":
        _cache_encodings(model.vision_model, _CACHED_IMAGES)
        for layer in model.text_encoder.encoder.layer:
            _keep_last(layer.crossattention.self.key)
            _keep_last(layer.crossattention.self.value)
    elif model.config.model_type in MODEL_TYPES:
        _cache_encodings(model.model.vision_model, 1)  # An image's tiles take 50 MB.
    return model, processor, is_vqa


def _answer(model: Any, processor: Any, image: Image.Image, question: str) -> str:
    inputs = processor(images=image, text=question, return_tensors="pt", truncation=True)
    inputs = inputs.to(model.device)
    if not model.can_generate():
        return model.config.id2label[int(model(**inputs).logits.argmax())]
    [tokens] = model.generate(**inputs, max_new_tokens=ANSWER_TOKENS, do_sample=False)
    return processor.decode(tokens, skip_special_tokens=True)


def _in_template(processor: Any, prompt: str) -> str:
    content = [{"type": "image"}, {"type": "text", "text": prompt}]
    turns = [{"role": "user", "content": content}]
    return processor.apply_chat_template(turns, add_generation_prompt=True)


def _chat(model: Any, processor: Any, image: Image.Image, question: str) -> str:
    text = _in_template(processor, question)
    inputs = processor(images=[image], text=text, return_tensors="pt").to(model.device)
    [tokens] = model.generate(**inputs, max_new_tokens=ANSWER_TOKENS, do_sample=False)
    return processor.decode(tokens[inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def _cache_encodings(tower: Any, count: int) -> None:
    """Encoding an image costs several times as much as answering a question about it."""
    encode, known = tower.forward, collections.OrderedDict[bytes, Any]()

    def forward(pixel_values: Any, **options: Any) -> Any:
        key = hashlib.sha256(pixel_values.cpu().numpy().tobytes()).digest()
        if key not in known:
            known[key] = encode(pixel_values=pixel_values, **options)
        if len(known) > count:
            known.popitem(last=False)
        return known[key]

    tower.forward = forward


def _keep_last(projection: Any) -> None:
    """An image's keys and values are the same for all its questions, and most of their cost."""
    project, last = projection.forward, [None, None]

    def forward(encoding: Any) -> Any:
        if encoding is not last[0]:
            last[:] = encoding, project(encoding)
        return last[1]

    projection.forward = forward
