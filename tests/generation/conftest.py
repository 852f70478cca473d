import pytest

from crossvqa import Style
from crossvqa.generation.checking.chosen import ChatModels
from crossvqa.generation.filters.chosen import choose_filters
from crossvqa.generation.grid import GridWriter
from crossvqa.generation.settings import Generation
from crossvqa.generation.style import StyleStatistics
from crossvqa.runtime.chunks import Shard
from crossvqa.runtime.paths import Path


@pytest.fixture
def write_grid():
    """Has a writer fill the splits of some images in one style, with no image bytes."""

    def write(folder, writer, images, statistics=(1, 0), shard=(), **settings):
        chosen = Generation(include_images=False, writer=writer, **settings)
        filters = choose_filters(chosen, None, ChatModels.load(chosen).filter_model)
        grid = GridWriter(Path(folder), chosen, writer, filters, Shard(*shard))
        return grid.write({"far": images}, [Style("s", [], StyleStatistics(*statistics))])

    return write
