"""Hugging Face's VQA, chat and language models, as back ends. This needs the `hf` extra.

Questions go one at a time, since padding changes the answers of some models, BLIP among them.
"""

import collections
import hashlib
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from PIL import Image

from crossvqa.chat.model import TEMPERATURE, TOP_K, Backend, ChatSettings, Reply, Request
from crossvqa.errors import InputError
from crossvqa.runtime import hub
from crossvqa.runtime.smolvlm import MODEL_TYPES
from crossvqa.text.chat_format import ControlTokens, make_turns

_VQA_MODELS = transformers.MODEL_FOR_VISUAL_QUESTION_ANSWERING_MAPPING
_IMAGE_MODELS = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
# How models with no chat template were taught to take a question. Any other gets it bare.
_QUESTION_FORMS = {"blip-2": "Question: {} Answer:", "paligemma": "<image>answer en {}"}
# As many as a chunk of generation has. BLIP's take 1.8 MB each.
_CACHED_IMAGES = 256
# Each would otherwise be the model's own, and Qwen2-VL's top_p of 0.001 leaves nothing to draw.
_DRAWING = {
    "do_sample": True,
    "temperature": TEMPERATURE,
    "top_k": TOP_K,
    "top_p": 1.0,
    "min_p": 0.0,
    "typical_p": 1.0,
    "num_beams": 1,
}


def load(name: str, settings: ChatSettings) -> Backend:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with hub.open_model(name, "config.json", ways_on="name a copy on disk, as hf:FOLDER"):
        try:
            config = transformers.AutoConfig.from_pretrained(name)
            is_vqa = type(config) in _VQA_MODELS
            if not (is_vqa or type(config) in _IMAGE_MODELS):
                return TextModel(name, config, settings)
            kind = "VisualQuestionAnswering" if is_vqa else "ImageTextToText"
            model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name)
            processor = transformers.AutoProcessor.from_pretrained(name, **settings.processor or {})
        except ValueError as error:  # Its next lines list every architecture.
            cause = str(error).strip().partition("\n")[0]
            raise ValueError(f"it is no VQA or chat model: {cause}") from error
        if settings.system and not processor.chat_template:
            raise ValueError("it has no chat template, so it takes no --system")
    return ImageModel(_on_device(model), processor, settings)


class ImageModel(Backend):
    """One with no chat template follows no prompt, and gets the bare question."""

    def __init__(self, model: Any, processor: Any, settings: ChatSettings) -> None:
        self._model, self._processor, self._settings = model, processor, settings
        self.follows_prompts = bool(processor.chat_template)
        _share_encodings(model)
        tokenizer = processor.tokenizer
        marks = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
        self._as_text = ControlTokens(marks).break_up
        self._system = settings.system and self._as_text(settings.system)

    def complete(
        self, images: Sequence[Image.Image | None], requests: Sequence[Request]
    ) -> list[Reply]:
        with torch.inference_mode():
            return [self._complete(*pair) for pair in zip(images, requests, strict=True)]

    def _complete(self, image: Image.Image | None, request: Request) -> Reply:
        model, tokenizer = self._model, self._processor.tokenizer
        opening, start = self._in_template(request, bool(image)), self._as_text(request.start)
        if start and not opening[-1].isspace():
            start = f" {start}"
        inputs = self._inputs(image, opening + start)
        if not model.can_generate():
            return Reply.of(model.config.id2label[int(model(**inputs).logits.argmax())])
        if request.max_tokens == 0:
            count = len(tokenizer.encode(start, add_special_tokens=False))
            [scores] = model(**inputs).logits[:, -count - 1 : -1]
            return Reply(request.start, _log_probability(scores, inputs["input_ids"][0, -count:]))
        reply = _generate(model, tokenizer, inputs, request, self._settings)
        return reply if self.follows_prompts else reply._replace(log_probability=None)

    def _in_template(self, request: Request, has_image: bool) -> str:
        """A template that knows `enable_thinking` would spend the token limit on reasoning."""
        if not self.follows_prompts:
            prompt = self._as_text(request.question or request.prompt)
            form = _QUESTION_FORMS.get(self._model.config.model_type, "{}")
            first_word = form.removeprefix("<image>").split()[0]
            is_formed = prompt.startswith(f"{first_word} ")  # By the user's own --prompt.
            return prompt if is_formed else form.format(prompt)
        turns = make_turns(self._as_text(request.prompt), self._system, has_image)
        return self._processor.apply_chat_template(
            turns, add_generation_prompt=True, enable_thinking=False
        )

    def _inputs(self, image: Image.Image | None, text: str) -> Any:
        first = self._processor.tokenizer.bos_token
        options = {"add_special_tokens": False} if first and text.startswith(first) else {}
        options |= {"truncation": True} if type(self._model.config) in _VQA_MODELS else {}
        images = [image] if image else None
        inputs = self._processor(images=images, text=text, return_tensors="pt", **options)
        inputs.pop("labels", None)  # PaliGemma's processor adds them, for training.
        device, dtype = self._model.device, self._model.dtype
        return {k: _placed(value, device, dtype) for k, value in inputs.items()}


class TextModel(Backend):
    """A language model, which is enough for a judge."""

    def __init__(self, name: str, config: Any, settings: ChatSettings) -> None:
        kind = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
        self._model = _on_device(getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name))
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._name, self._settings = name, settings
        if settings.system and not self._tokenizer.chat_template:
            raise ValueError("it has no chat template, so it takes no system prompt")

    def complete(self, images: Sequence[Any], requests: Sequence[Request]) -> list[Reply]:
        if any(images):
            raise InputError(f"hf:{self._name} sees no image, so it can only be a judge")
        with torch.inference_mode():
            return list(map(self._complete, requests))

    def _complete(self, request: Request) -> Reply:
        tokenizer, said = self._tokenizer, {"system": self._settings.system, "user": request.prompt}
        if tokenizer.chat_template:
            turns = [{"role": role, "content": text} for role, text in said.items() if text]
            inputs = tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, enable_thinking=False, return_tensors="pt"
            )
        else:
            inputs = tokenizer(request.prompt, return_tensors="pt")
        inputs = inputs.to(self._model.device)
        return _generate(self._model, tokenizer, inputs, request, self._settings)


def _on_device(model: Any) -> Any:
    return model.cuda() if torch.cuda.is_available() else model.float()  # A CPU is slow in 16 bits.


def _generate(
    model: Any, tokenizer: Any, inputs: Any, request: Request, settings: ChatSettings
) -> Reply:
    limit = settings.limit_tokens(request)
    with torch.random.fork_rng():
        torch.manual_seed(request.seed or 0)
        output = model.generate(
            **inputs,
            **({"do_sample": False} if request.seed is None else _DRAWING),
            **(
                {"stop_strings": list(request.ends), "tokenizer": tokenizer} if request.ends else {}
            ),
            max_new_tokens=limit,
            return_dict_in_generate=True,
            output_logits=True,
        )
    tokens = output.sequences[0, -len(output.logits) :]  # A decoder alone returns its prompt too.
    written = tokenizer.decode(tokens, skip_special_tokens=True)
    has_ended = int(tokens[-1]) in tokenizer.all_special_ids or any(
        e in written for e in request.ends
    )
    logits = torch.stack([step[0] for step in output.logits])
    is_cut_off = len(tokens) >= limit and not has_ended
    return Reply.of((request.start + written).strip(), _log_probability(logits, tokens), is_cut_off)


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
