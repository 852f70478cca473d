"""The writer that a run's settings choose."""

from crossvqa.generation.features import Features
from crossvqa.generation.settings import Generation
from crossvqa.generation.writers.networks import Networks
from crossvqa.generation.writers.trained import TrainedWriter
from crossvqa.generation.writers.writer import Writer


def choose_writer(
    settings: Generation, networks: Networks | None, features: Features | None
) -> Writer:
    """The settings' own writer; or else the trained generator, which needs the other two."""
    if settings.writer:
        return settings.writer
    assert networks and features
    return TrainedWriter(networks, features, settings)
