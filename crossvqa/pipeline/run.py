"""`run` and `demo`: the whole job."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from crossvqa import hosts, paths, storage
from crossvqa.data.splits import VERSION, Split
from crossvqa.paths import PathLike
from crossvqa.pipeline.inputs import NamedPaths, read_sources
from crossvqa.pipeline.recipe import default_recipe, load_recipe, with_filter
from crossvqa.pipeline.run_plan import RUN_FILES, RunPlan
from crossvqa.scenes.sources import Scenes

_log = logging.getLogger(__name__)


def run(
    sources: NamedPaths,
    out: PathLike,
    *,
    recipe: str | None = None,
    data_dir: PathLike | None = None,
    filter_model: str | None = None,
    features: NamedPaths | None = None,
    columns: Mapping[str, str] | None = None,
    gin_files: Sequence[PathLike] = (),
    gin_bindings: Sequence[str] = (),
    gin_search_paths: Sequence[PathLike] = (),
    dry_run: bool = False,
) -> dict[str, Any]:
    """Prints the plan, trains the models, writes the grid, and diagnoses the classifier.

    Repeating a call redoes only what changed.

    Args:
        sources: From a name to a folder or file, or to a list of them. The first is the home.
        out: The run's folder.
        recipe: `small` on a CPU and `base` on an accelerator by default; or `paper`.
        data_dir: Keeps the examples and features here, for other runs too, not in `out`.
        filter_model: `hf:NAME` or `py:MODULE:FUNCTION`. Only the pairs that it agrees with stay.
        features: From a source's name to bottom-up TSV files, which replace the featurizer.
        columns: Maps a table's standard column names to its own headers.
        gin_files, gin_bindings, gin_search_paths: Change the recipe.
        dry_run: Stops after the plan, having written nothing.

    Returns:
        What `run.json` holds; `results`, each classifier's diagnosis; and `report`, the page's
        path. Nothing after a dry run.
    """
    name, folder = recipe or default_recipe(), paths.as_path(out)
    bindings = with_filter(gin_bindings, filter_model)
    [chosen], gin_config = load_recipe(name, gin_files, bindings, gin_search_paths)
    data_folder = paths.as_path(data_dir) if data_dir else folder / "data"
    readers = chosen.preparation.readers
    read = read_sources(sources, features, columns, readers, [folder, data_folder])
    return _carry_out(RunPlan(name, chosen, gin_config, read, folder, data_folder), dry_run)


def demo(
    out: PathLike = "runs/demo",
    *,
    gin_files: Sequence[PathLike] = (),
    gin_bindings: Sequence[str] = (),
    gin_search_paths: Sequence[PathLike] = (),
) -> dict[str, Any]:
    """Does `run` on drawn scenes, with no download.

    Returns:
        What `run` does, and `truth`: for each split, the percentages `right_answers` and
        `in_style`, as judged from the scenes.
    """
    folder = paths.as_path(out)
    [recipe, scenes], config = load_recipe(
        "demo", gin_files, gin_bindings, gin_search_paths, Scenes
    )
    storage.claim(folder, "scenes", "truth.json", *RUN_FILES)
    _log.info("Drawing scenes")
    read = read_sources(scenes.write(folder / "scenes"), None, None, (), [folder])
    summary = _carry_out(RunPlan("demo", recipe, config, read, folder, folder / "data"), False)
    truth = {
        name: scenes.judge(list(Split(folder / "splits" / name / VERSION).pairs()))
        for name in summary["splits"]
    }
    storage.write_manifest(folder / "truth.json", splits=truth)
    return summary | {"truth": truth}


def _carry_out(plan: RunPlan, dry_run: bool) -> dict[str, Any]:
    if hosts.index() == 0:
        print(plan, flush=True)
    if dry_run:
        return {}
    from crossvqa.pipeline import stages  # It loads TensorFlow, which a dry run does without.

    return stages.execute(plan)
