import numpy as np
import pytest
from PIL import Image

from crossvqa.vision.siglip import Siglip

NAME = "google/siglip-base-patch16-224"
TEXTS = ["a photo of a cat", "A man's T-shirt, size 42.", "noise"]


def assert_matches_transformers(oracle, name, tolerance):
    torch, transformers = oracle
    noise = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    image = Image.fromarray(noise).resize((300, 300))
    text = transformers.SiglipTokenizer.from_pretrained(name)(
        TEXTS, padding="max_length", return_tensors="pt"
    )
    pixels = transformers.SiglipImageProcessorPil()(image, return_tensors="pt")
    with torch.no_grad():
        theirs = transformers.SiglipModel.from_pretrained(name)(text.input_ids, **pixels)

    model = Siglip(name)
    vectors = np.asarray(model.embed(np.asarray(image)[None]))
    np.testing.assert_allclose(vectors, theirs.vision_model_output.pooler_output, atol=tolerance)
    logits = theirs.logits_per_image.numpy()
    assert model.logits(vectors, TEXTS) == pytest.approx(logits, abs=5 * tolerance)


def test_random_weights_match_transformers(oracle, tiny_siglip):
    assert_matches_transformers(oracle, tiny_siglip, 1e-5)


def test_published_weights_match_transformers(downloads, oracle):
    assert_matches_transformers(oracle, downloads(NAME), 2e-3)
