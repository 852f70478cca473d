"""Hugging Face's VQA and chat models as answerers. This needs the `hf` extra.

Questions go one at a time, since padding changes the answers of some models, BLIP among them.
"""

import collections
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers
from PIL import Image

from crossvqa import hub

_MAX_TOKENS = 10
_VQA_MODELS = transformers.MODEL_FOR_VISUAL_QUESTION_ANSWERING_MAPPING
# As many as a chunk of generation has. BLIP's take 1.8 MB each.
_REMEMBERED_PICTURES = 256


def load(
    name: str, processor_options: Mapping[str, Any]
) -> tuple[Callable[[list[Image.Image], list[str]], list[str]], bool]:
    """Returns the model as a function, and whether it is a chat model."""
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
        _remember_pictures(model.vision_model, _REMEMBERED_PICTURES)
    elif model.config.model_type in ("idefics3", "smolvlm"):
        _remember_pictures(model.model.vision_model, 1)  # A picture's tiles take 50 MB.
    answer = _answer if is_vqa else _chat

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def answer_all(pictures: list[Image.Image], questions: list[str]) -> list[str]:
        pairs = zip(pictures, questions, strict=True)
        return [answer(model, processor, picture, question).strip() for picture, question in pairs]

    return answer_all, not is_vqa


def _answer(model: Any, processor: Any, picture: Image.Image, question: str) -> str:
    inputs = processor(images=picture, text=question, return_tensors="pt", truncation=True)
    inputs = inputs.to(model.device)
    if not model.can_generate():
        return model.config.id2label[int(model(**inputs).logits.argmax())]
    [tokens] = model.generate(**inputs, max_new_tokens=_MAX_TOKENS, do_sample=False)
    return processor.decode(tokens, skip_special_tokens=True)


def _chat(model: Any, processor: Any, picture: Image.Image, question: str) -> str:
    content = [{"type": "image"}, {"type": "text", "text": question}]
    turns = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(turns, add_generation_prompt=True)
    inputs = processor(images=[picture], text=text, return_tensors="pt").to(model.device)
    [tokens] = model.generate(**inputs, max_new_tokens=_MAX_TOKENS, do_sample=False)
    return processor.decode(tokens[inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def _remember_pictures(tower: Any, count: int) -> None:
    """Encoding a picture costs several times as much as answering a question about it."""
    encode, known = tower.forward, collections.OrderedDict[bytes, Any]()

    def forward(pixel_values: Any, **options: Any) -> Any:
        key = hashlib.sha256(pixel_values.cpu().numpy().tobytes()).digest()
        if key not in known:
            known[key] = encode(pixel_values=pixel_values, **options)
        if len(known) > count:
            known.popitem(last=False)
        return known[key]

    tower.forward = forward
