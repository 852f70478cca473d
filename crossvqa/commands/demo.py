"""`demo`: the whole job on drawn scenes."""

import logging
from collections.abc import Sequence

from crossvqa.commands import result_types
from crossvqa.commands.run import carry_out
from crossvqa.config.recipe import load_recipe
from crossvqa.data.splits import VERSION, Split
from crossvqa.preparation.named_sources import read_sources
from crossvqa.runs.plan import RUN_FILES, RunPlan
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import PathLike
from crossvqa.scenes.sources import Scenes

_log = logging.getLogger(__name__)


def demo(
    out: PathLike = "runs/demo",
    *,
    gin_files: Sequence[PathLike] = (),
    gin_bindings: Sequence[str] = (),
    gin_search_paths: Sequence[PathLike] = (),
) -> result_types.DemoSummary:
    """Does `run` on drawn scenes, with no download.

    The arguments are those of `run`.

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
    summary = carry_out(RunPlan("demo", recipe, config, read, folder, folder / "data"))
    truth = {
        name: scenes.judge(list(Split(folder / "splits" / name / VERSION).read_pairs()))
        for name in summary["splits"]
    }
    storage.write_manifest(folder / "truth.json", splits=truth)
    return result_types.DemoSummary(**summary, truth=truth)
