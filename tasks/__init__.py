"""The seqio registry. Importing this registers the paper's tasks, and reads nothing.

The tasks read the folder that `crossvqa prepare` filled, named by `CROSSVQA_DATA_DIR`.
"""

from crossvqa.runtime import libraries

libraries.load_tensorflow()

from crossvqa.tasks import converters, registry  # noqa: E402
from crossvqa.tasks.converters import ImageFeatureConverter, join_features  # noqa: E402
from crossvqa.tasks.registry import (  # noqa: E402
    register_export,
    register_grid,
    register_mixture,
    register_source,
)

__all__ = [
    "ImageFeatureConverter",
    "join_features",
    "register_export",
    "register_grid",
    "register_mixture",
    "register_source",
]

converters.measure_only_sequences()
for _name in registry.PAPERS_SOURCES:
    register_source(_name)
register_mixture("", ["vqa2", "vizwiz"])
