"""`plan`: checks a gin configuration against a TPU type, with no TPU and no data."""

from collections.abc import Sequence
from typing import cast

from crossvqa.commands import result_types
from crossvqa.config.overrides import Overrides
from crossvqa.config.recipe import find_recipe_file
from crossvqa.errors import InputError
from crossvqa.pods.job_stages import can_plan, list_stages
from crossvqa.pods.planning import FEATURE_SIZE, plan_stages
from crossvqa.runtime.paths import PathLike
from crossvqa.training.hardware import Slice


def plan(
    tpu_type: str,
    gin_files: Sequence[PathLike] = (),
    gin_bindings: Sequence[str] = (),
    *,
    gin_search_paths: Sequence[PathLike] = (),
    recipe: str | None = None,
    feature_size: int = FEATURE_SIZE,
    writer: str | None = None,
    checker: str | None = None,
) -> result_types.Plan:
    """Lowers each model's train and decode steps for a TPU type, and estimates memory and hours.

    The vocabulary is taken to be as large as its limits allow.

    Args:
        tpu_type: As gcloud spells it, such as `v4-32`.
        gin_files, gin_bindings, gin_search_paths: A model file, with or without a run file; or
            changes to a recipe.
        recipe: Plans a whole run. With no files it is `base`.
        feature_size: The width of the stored features: 768 from OWL-ViT, 2048 from TSV files.
        writer, checker: As for `run`. A `flax:` or `vllm:` model is planned from its settings.

    Returns:
        Each model's sizes, with the first model's at the top level too; and each stage's hours,
        with their totals beside the `assumptions`.

    Raises:
        InputError: If a batch does not divide over the devices, or a model cannot fit.
    """
    pod = Slice.from_name(tpu_type)
    if feature_size < 1:
        raise InputError("the feature size must be at least 1")
    overrides = Overrides(writer=writer, checker=checker).bindings
    is_run = recipe or overrides or not gin_files
    files = [find_recipe_file(recipe or "base"), *gin_files] if is_run else gin_files
    if not can_plan(found := list(list_stages(files, gin_bindings, gin_search_paths, overrides))):
        raise InputError(
            "this run trains nothing and has no flax: or vllm: model, so there is nothing to plan"
        )
    return cast(result_types.Plan, plan_stages(found, pod, feature_size))
