import numpy as np
import pytest
from PIL import Image

from crossvqa.vision.siglip import Siglip

NAME = "google/siglip-base-patch16-224"
TEXTS = ["a photo of a cat", "A man's T-shirt, size 42.", "noise"]


def test_published_weights_match_transformers(downloads, oracle):
    torch, transformers = oracle
    noise = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    picture = Image.fromarray(noise).resize((300, 300))
    text = transformers.SiglipTokenizer.from_pretrained(NAME)(
        TEXTS, padding="max_length", return_tensors="pt"
    )
    pixels = transformers.SiglipImageProcessorPil()(picture, return_tensors="pt")
    with torch.no_grad():
        theirs = transformers.SiglipModel.from_pretrained(NAME)(**text, **pixels)

    model = Siglip(NAME)
    vectors = model.embed(np.asarray(picture)[None], 1)
    np.testing.assert_allclose(vectors, theirs.vision_model_output.pooler_output, atol=2e-3)
    assert model.logits(vectors, TEXTS) == pytest.approx(theirs.logits_per_image.numpy(), abs=1e-2)
