"""Hugging Face's VQA and chat models behind one interface. This needs the `hf` extra.

Questions go one at a time, since padding changes the answers of some models, BLIP among them.
"""

import collections
import hashlib
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from PIL import Image

from crossvqa.runtime import hub

_MAX_TOKENS = 10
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

    def reply(self, images: list[Image.Image], prompts: list[str]) -> list[str]:
        pairs = zip(images, prompts, strict=True)
        with torch.inference_mode():
            return [self._reply(self._model, self._processor, *pair).strip() for pair in pairs]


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
    elif model.config.model_type in ("idefics3", "smolvlm"):
        _cache_encodings(model.model.vision_model, 1)  # An image's tiles take 50 MB.
    return model, processor, is_vqa


def _answer(model: Any, processor: Any, image: Image.Image, question: str) -> str:
    inputs = processor(images=image, text=question, return_tensors="pt", truncation=True)
    inputs = inputs.to(model.device)
    if not model.can_generate():
        return model.config.id2label[int(model(**inputs).logits.argmax())]
    [tokens] = model.generate(**inputs, max_new_tokens=_MAX_TOKENS, do_sample=False)
    return processor.decode(tokens, skip_special_tokens=True)


def _chat(model: Any, processor: Any, image: Image.Image, question: str) -> str:
    content = [{"type": "image"}, {"type": "text", "text": question}]
    turns = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(turns, add_generation_prompt=True)
    inputs = processor(images=[image], text=text, return_tensors="pt").to(model.device)
    [tokens] = model.generate(**inputs, max_new_tokens=_MAX_TOKENS, do_sample=False)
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
