import pytest

from crossvqa import Style
from crossvqa.generation.assembly import Assembly, ChatModels
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import StyleStatistics
from crossvqa.runtime.chunks import Shard
from crossvqa.runtime.paths import Path


@pytest.fixture
def write_grid():
    """Has a writer fill the splits of some images in one style, with no image bytes."""

    def write(folder, writer, images, statistics=(1, 0), shard=(), **settings):
        chosen = Generation(include_images=False, writer=writer, **settings)
        grid = Assembly(chosen, ChatModels.load(chosen)).build_grid(Path(folder), Shard(*shard))
        return grid.write({"far": images}, [Style("s", [], StyleStatistics(*statistics))])

    return write
