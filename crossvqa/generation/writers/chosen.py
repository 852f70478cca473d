"""The writer that a run's settings choose."""

from crossvqa.chat import specs
from crossvqa.generation.checking.chosen import ChatModels
from crossvqa.generation.features import Features
from crossvqa.generation.settings import Generation
from crossvqa.generation.writers.chat import ChatWriter
from crossvqa.generation.writers.networks import Networks
from crossvqa.generation.writers.trained import TrainedWriter
from crossvqa.generation.writers.writer import Writer


def choose_writer(
    settings: Generation, models: ChatModels, networks: Networks | None, features: Features | None
) -> Writer:
    """The settings' own writer; or else the trained generator, which needs its networks."""
    if models.writer:
        return ChatWriter(models.writer, settings)
    if settings.writer:
        return specs.resolve_object(settings.writer)
    assert networks and features
    return TrainedWriter(networks, features, settings)
