"""Hugging Face's VQA and chat models behind one interface. This needs the `hf` extra.

Questions go one at a time, since padding changes the answers of some models, BLIP among them.
The SmolVLM family's `complete` takes many at once, which needs no padding.
"""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from PIL import Image

from crossvqa.answerers import chat, packed
from crossvqa.answerers.chat import TEMPERATURE, TOP_K, ChatModel, ChatSettings, Reply, Request
from crossvqa.answerers.huggingface_text import TextModel
from crossvqa.runtime import hub
from crossvqa.runtime.smolvlm import MODEL_TYPES
from crossvqa.text.chat_format import ControlTokens, chat_turns

_VQA_MODELS = transformers.MODEL_FOR_VISUAL_QUESTION_ANSWERING_MAPPING
_IMAGE_MODELS = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
# How models with no chat template were taught to take a question. Any other gets it bare.
_QUESTION_FORMS = {"blip-2": "Question: {} Answer:", "paligemma": "<image>answer en {}"}
# As many as a chunk of generation has. BLIP's take 1.8 MB each.
_CACHED_IMAGES = 256


def load(name: str, settings: ChatSettings) -> ChatModel:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with hub.model_folder(name, "config.json", ways_on="name a copy on disk, as hf:FOLDER"):
        try:
            config = transformers.AutoConfig.from_pretrained(name)
            is_vqa = type(config) in _VQA_MODELS
            if settings.text_only and not (is_vqa or type(config) in _IMAGE_MODELS):
                return TextModel(name, config)
            kind = "VisualQuestionAnswering" if is_vqa else "ImageTextToText"
            model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name)
            processor = transformers.AutoProcessor.from_pretrained(name, **settings.processor or {})
        except ValueError as error:  # Its next lines list every architecture.
            cause = str(error).strip().partition("\n")[0]
            raise ValueError(f"it is no VQA or chat model: {cause}") from error
        if settings.system and not processor.chat_template:
            raise ValueError("it has no chat template, so it takes no --system")
    # A CPU is slow in 16 bits.
    model = model.cuda() if torch.cuda.is_available() else model.float()
    return HuggingFaceModel(model, processor, settings)


class HuggingFaceModel:
    """A `ChatModel`. One with no chat template follows no prompt, and gets the bare question."""

    def __init__(self, model: Any, processor: Any, settings: ChatSettings) -> None:
        self._model, self._processor, self._packed = model, processor, None
        self._max_tokens = settings.max_tokens or chat.ANSWER_TOKENS
        self._chats = bool(processor.chat_template)
        if not self._chats:
            self.answer_prompt = chat.QUESTION
        _share_encodings(model)
        if model.config.model_type in MODEL_TYPES:
            self._packed = packed.PackedDecoder(model, processor)
        tokenizer = processor.tokenizer
        marks = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
        self._as_text = ControlTokens(marks).broken_up
        self._system = settings.system and self._as_text(settings.system)

    def reply(self, images: list[Image.Image], prompts: list[str]) -> list[str]:
        with torch.inference_mode():
            return list(map(self._reply, images, map(self._as_text, prompts)))

    def complete(self, images: Sequence[Image.Image], requests: Sequence[Request]) -> list[Reply]:
        plain = [
            dataclasses.replace(r, prompt=self._as_text(r.prompt), start=self._as_text(r.start))
            for r in requests
        ]
        with torch.inference_mode():
            if self._packed:
                texts = [self._in_template(request.prompt) for request in plain]
                return self._packed.complete(images, texts, plain)
            return [self._complete(*pair) for pair in zip(images, plain, strict=True)]

    def _in_template(self, prompt: str) -> str:
        """A template that knows `enable_thinking` would spend the token limit on reasoning."""
        if not self._chats:
            form = _QUESTION_FORMS.get(self._model.config.model_type, "{}")
            first_word = form.removeprefix("<image>").split()[0]
            is_formed = prompt.startswith(f"{first_word} ")  # By the user's own --prompt.
            return prompt if is_formed else form.format(prompt)
        return self._processor.apply_chat_template(
            chat_turns(prompt, self._system), add_generation_prompt=True, enable_thinking=False
        )

    def _inputs(self, image: Image.Image, text: str) -> Any:
        first = self._processor.tokenizer.bos_token
        options = {"add_special_tokens": False} if first and text.startswith(first) else {}
        options |= {"truncation": True} if type(self._model.config) in _VQA_MODELS else {}
        inputs = self._processor(images=[image], text=text, return_tensors="pt", **options)
        inputs.pop("labels", None)  # PaliGemma's processor adds them, for training.
        device, dtype = self._model.device, self._model.dtype
        return {k: _placed(value, device, dtype) for k, value in inputs.items()}

    def _reply(self, image: Image.Image, prompt: str) -> str:
        model, inputs = self._model, self._inputs(image, self._in_template(prompt))
        if not model.can_generate():
            return model.config.id2label[int(model(**inputs).logits.argmax())]
        [tokens] = model.generate(**inputs, max_new_tokens=self._max_tokens, do_sample=False)
        [given] = inputs["input_ids"]
        if tokens[: len(given)].equal(given):  # A decoder alone returns its prompt too.
            tokens = tokens[len(given) :]
        if len(tokens) >= self._max_tokens:
            chat.warn_of_limit(model.name_or_path, self._max_tokens)
        return self._processor.decode(tokens, skip_special_tokens=True).strip()

    def _complete(self, image: Image.Image, request: Request) -> Reply:
        model, processor = self._model, self._processor
        if not self._chats:  # It can only answer.
            return Reply(self._reply(image, request.prompt))
        opening = self._in_template(request.prompt)
        start = (" " * (not opening[-1].isspace()) + request.start) * bool(request.start)
        inputs = self._inputs(image, opening + start)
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


def _placed(value: Any, device: Any, dtype: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    return value.to(device, dtype) if value.is_floating_point() else value.to(device)


def _share_encodings(model: Any) -> None:
    if model.config.model_type == "blip":
        _cache_encodings(model.vision_model, _CACHED_IMAGES)
        for layer in model.text_encoder.encoder.layer:
            _keep_last(layer.crossattention.self.key)
            _keep_last(layer.crossattention.self.value)
    elif model.config.model_type in MODEL_TYPES:
        _cache_encodings(model.model.vision_model, 1)  # An image's tiles take 50 MB.


def _cache_encodings(tower: Any, count: int) -> None:
    """Encoding an image costs several times as much as answering a question about it."""
    encode, known = tower.forward, collections.OrderedDict[bytes, Any]()

    def forward(pixel_values: Any, **options: Any) -> Any:
        key = hashlib.sha256(pixel_values.float().cpu().numpy().tobytes()).digest()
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
