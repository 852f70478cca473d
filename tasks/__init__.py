"""The seqio registry. Importing this registers the paper's tasks, and reads nothing.

The tasks read the folder that `crossvqa prepare` filled, named by `CROSSVQA_DATA_DIR`.
"""

from crossvqa.runtime import cloud, released

cloud.load_tensorflow()

from crossvqa.tasks.joining import ImageFeatureConverter, join_features  # noqa: E402
from crossvqa.tasks.registry import register_export, register_mixture, register_source  # noqa: E402

__all__ = ["ImageFeatureConverter", "join_features"]
__all__ += ["register_export", "register_mixture", "register_source"]
__all__ += [released.OLD_NAMES["ImageFeatureConverter"]]
__getattr__ = released.old_members(globals())

register_mixture("", ["vqa2", "vizwiz"])
for _name in ("cc12m", "coco", "gqa", "refcocog", "vcr"):
    register_source(_name)
