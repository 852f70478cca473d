"""A Hugging Face language model that sees no image, which is enough for a judge."""

from typing import Any

import torch
import transformers
from PIL import Image

from crossvqa.answerers.chat import ANSWER_TOKENS


class TextModel:
    """A `ChatModel` that ignores its images."""

    def __init__(self, name: str, config: Any) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        kind = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
        model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name)
        self._model = model.cuda() if torch.cuda.is_available() else model.float()

    def reply(self, images: list[Image.Image], prompts: list[str]) -> list[str]:
        with torch.inference_mode():
            return list(map(self._reply, prompts))

    def _reply(self, prompt: str) -> str:
        model, tokenizer = self._model, self._tokenizer
        if tokenizer.chat_template:
            turns = [{"role": "user", "content": prompt}]
            inputs = tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, enable_thinking=False, return_tensors="pt"
            )
        else:
            inputs = tokenizer(prompt, return_tensors="pt")
        inputs = inputs.to(model.device)
        [tokens] = model.generate(**inputs, max_new_tokens=ANSWER_TOKENS, do_sample=False)
        start = 0 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        return tokenizer.decode(tokens[start:], skip_special_tokens=True).strip()
