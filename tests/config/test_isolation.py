import gin
import pytest

import crossvqa
from crossvqa import InputError
from crossvqa.config.recipe import load_recipe


@gin.configurable
def f(x=0):
    return x


@pytest.fixture(autouse=True)
def clean_gin():
    yield
    gin.clear_config()


@pytest.mark.parametrize("is_locked", [False, True])
def test_the_callers_gin_is_left_as_it_was(is_locked):
    gin.parse_config(["import json", "TRAIN_STEPS = 3"])
    gin.bind_parameter("f.x", 7)
    assert f() == 7
    if is_locked:
        gin.finalize()
    before = gin.config_str(), gin.operative_config_str()
    assert crossvqa.plan("v4-8", ["models/tagger_tiny.gin"])["parameters"]
    with pytest.raises(InputError):
        crossvqa.plan("v4-8", ["models/tagger_tiny.gin"], ["Nothing.x = 1"])
    assert (gin.config_str(), gin.operative_config_str()) == before
    assert (f(), gin.query_parameter("f.x"), gin.config_is_locked()) == (7, 7, is_locked)
    [recipe], text = load_recipe("demo", (), (), ())
    assert recipe.generator.steps == 2000 and "f.x" not in text
