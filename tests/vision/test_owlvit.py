import numpy as np
import pytest
from PIL import Image

from crossvqa import InputError
from crossvqa.vision.owlvit import OwlVit

LABELS = ("cat", "fire hydrant", "man's t-shirt", "42")


def assert_matches_transformers(oracle, name, size, tolerance):
    torch, transformers = oracle
    noise = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    image = Image.fromarray(noise).resize((size, size), Image.Resampling.BICUBIC)
    processor = transformers.OwlViTImageProcessorPil(size={"height": size, "width": size})
    tokenizer = transformers.CLIPTokenizer.from_pretrained(name, pad_token="!")
    text = tokenizer([f"a photo of a {x}" for x in LABELS], padding=True, return_tensors="pt")
    model = transformers.OwlViTForObjectDetection.from_pretrained(name).eval()
    with torch.no_grad():
        pixels = processor(image, return_tensors="pt").pixel_values
        theirs = model(pixel_values=pixels, **text, interpolate_pos_encoding=True)

    featurizer = OwlVit(name, image_size=size, num_regions=16, batch_size=1)
    [ours] = featurizer.featurize(np.asarray(image)[None])
    patches = theirs.image_embeds.flatten(0, 2).numpy()
    chosen = np.linalg.norm(ours.regions[:, None] - patches, axis=-1).argmin(axis=1)
    centres, sizes = np.split(theirs.pred_boxes[0].numpy()[chosen], 2, axis=-1)
    expected = [
        (ours.global_vector, theirs.vision_model_output.pooler_output[0].numpy()),
        (ours.regions, patches[chosen]),
        (ours.corners, np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1)),
        (
            np.log(featurizer.score_regions(ours.regions[None], LABELS)[0]),
            torch.nn.functional.logsigmoid(theirs.logits[0]).numpy()[chosen],
        ),
    ]
    assert len(set(chosen)) == 16
    for actual, desired in expected:
        np.testing.assert_allclose(actual, desired, atol=tolerance)


@pytest.mark.parametrize("size", [64, 40])
def test_random_weights_match_transformers(oracle, tiny_owlvit, size):
    assert_matches_transformers(oracle, tiny_owlvit, size, 1e-4)


def test_published_weights_match_transformers(downloads, oracle):
    assert_matches_transformers(oracle, downloads(OwlVit.model), 416, 2e-3)


def test_a_folder_without_the_model_is_named(tmp_path):
    with pytest.raises(InputError, match=f"cannot load .{tmp_path}"):
        OwlVit(str(tmp_path)).featurize(np.zeros((1, 768, 768, 3), np.uint8))
