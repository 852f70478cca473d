"""The models that a gin configuration would train or ask, and what each takes of a TPU type."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from crossvqa.config import settings
from crossvqa.config.jobs import TrainJob, import_tasks
from crossvqa.config.recipe import Recipe
from crossvqa.data.feature_store import RowLayout
from crossvqa.errors import InputError, list_some
from crossvqa.models.model import DataInfo
from crossvqa.models.vlm import VlmConfig
from crossvqa.pods.chat_planning import ChatStage, chat_stages, estimate_chat
from crossvqa.pods.lowering import UTILIZATION, AbstractJob, Memory, Shapes, lower_for_tpu
from crossvqa.runtime.paths import PathLike
from crossvqa.tasks import registry
from crossvqa.text.chat_format import Turn
from crossvqa.text.english.categories import CATEGORIES
from crossvqa.text.pieces import UNK_ID
from crossvqa.text.vocabulary import VocabularySizes
from crossvqa.training.hardware import Slice
from crossvqa.training.mesh import Partitioning
from crossvqa.training.steps import Training
from crossvqa.training.task_data import feature_lengths

# OWL-ViT's.
FEATURE_SIZE = 768

# What `plan` does not read, and so need not be told.
_STAND_INS = {
    "MIXTURE_OR_TASK_NAME": "''",
    "MODEL_DIR": "''",
    "INITIAL_CHECKPOINT_PATH": "''",
    "TRAIN_STEPS": "1000",
}
_NUM_STYLES = 2
_T5_PIECES = 32_100
_STORED_REGIONS = 36
# As long as the parts of SmolVLM's template.
_TURN = Turn((0,) * 5, (0,), (0,) * 5)


@dataclasses.dataclass(frozen=True)
class Stage:
    """A model to train, with what its data would decide."""

    name: str
    training: Training
    partitioning: Partitioning
    decode_batch_size: int
    task: str = ""
    sizes: VocabularySizes = dataclasses.field(default_factory=VocabularySizes)
    stored_regions: int = _STORED_REGIONS


def stages(
    files: Sequence[PathLike],
    bindings: Sequence[str],
    search_paths: Sequence[PathLike],
    overrides: Sequence[str] = (),
) -> Iterator[Stage | ChatStage]:
    # The bindings are not parsed yet, since they may name what only a run file brings in.
    text = "\n".join([settings.as_text(files, (), search_paths), *bindings])
    if ".Recipe." in text:
        [whole], _ = settings.configure(
            [Recipe], files, bindings, search_paths, overrides=overrides
        )
        data = {
            "sizes": whole.preparation.sizes,
            "stored_regions": whole.preparation.featurizer.num_regions,
        }
        for name, training in whole.trainings.items():
            decoding = training if name == "classifier" else whole.generation
            yield Stage(name, training, whole.partitioning, decoding.batch_size, **data)
        yield from chat_stages(whole)
        return
    if ".TrainJob." not in text:
        files = ["runs/pretrain.gin", *files]
    unset = settings.unset_macros(settings.as_text(files, bindings, search_paths))
    stand_ins = [f"{name} = {_STAND_INS[name]}" for name in unset if name in _STAND_INS]
    [job], _ = settings.configure([TrainJob], files, [*bindings, *stand_ins], search_paths)
    if registry.features_for(job.training.model.features) is None:
        import_tasks(job.module)
    yield Stage("model", job.training, job.partitioning, job.training.batch_size, job.task)


def plan_stages(
    found: Sequence[Stage | ChatStage], pod: Slice, feature_size: int = FEATURE_SIZE
) -> dict[str, Any]:
    """What `plan` returns."""
    networks = (stage.training.model for stage in found if isinstance(stage, Stage))
    # A SmolVLM's features are as wide as its decoder.
    models, widths = {}, [one.width for one in networks if isinstance(one, VlmConfig)]
    for stage in found:
        try:
            if isinstance(stage, ChatStage):
                models[stage.name] = estimate_chat(stage, pod)
            else:
                size = widths[0] if widths else feature_size
                models[stage.name] = estimate(stage, pod, size)
        except InputError as error:
            raise InputError(f"the {stage.name} on {pod.name}: {error}") from error
    sizes = {"chips": pod.num_chips, "hosts": pod.num_hosts, "chip_memory": pod.chip.memory}
    return {"tpu_type": pod.name, **sizes, **models[found[0].name], "models": models}


def abstract_job(stage: Stage, mesh: Any, feature_size: int) -> AbstractJob:
    sizes = stage.sizes
    info = DataInfo(
        num_pieces=_T5_PIECES
        if getattr(stage.training.model, "pretrained", None)
        else sizes.pieces,
        sep_id=UNK_ID + 1,
        num_styles=_NUM_STYLES,
        num_prefixes=_NUM_STYLES * sizes.prefixes,
        num_categories=len(CATEGORIES),
        num_answers=sizes.answers,
        feature_moments=np.ones((2, 2, feature_size), np.float32),
        turn=_TURN,
    )
    return AbstractJob(stage.training, info, _shapes(stage), mesh, stage.partitioning.fully_sharded)


def _shapes(stage: Stage) -> Shapes:
    needed = stage.training.model.features
    if (features := registry.features_for(needed, stage.task)) is None:
        raise InputError(
            f"it reads {list_some(needed)}; set MIXTURE_OR_TASK_NAME to a task with them"
        )
    lengths = feature_lengths(features, stage.training.feature_lengths or {})
    return {
        name: jax.ShapeDtypeStruct((lengths[name],) if f.rank else (), f.dtype.as_numpy_dtype)
        for name, f in features.items()
        if f.dtype.is_numeric
    }


def estimate(stage: Stage, pod: Slice, feature_size: int) -> dict[str, Any]:
    training, mesh = stage.training, stage.partitioning.abstract_mesh(pod.num_devices)
    job, device_memory = (
        abstract_job(stage, mesh, feature_size),
        pod.chip.memory // pod.chip.devices,
    )
    memory, room = job.memory(), stage.partitioning.store_bytes(device_memory)
    if memory.total > device_memory:
        raise InputError(
            f"needs about {memory.total * pod.chip.devices / 1e9:,.1f} GB a chip, which has "
            f"{pod.chip.memory / 1e9:.1f}. {_advice(stage, memory, device_memory, mesh)}"
        )
    images = int(room // job.learner.layout.num_bytes) * mesh.size
    steps = job.train_step(None), job.train_step(images), job.decode_step(stage.decode_batch_size)
    for step in steps:
        lower_for_tpu(step)
    flops = job.flops(steps[0])
    rate = training.batch_size * UTILIZATION * pod.num_chips * pod.chip.peak_flops / max(flops, 1)
    stored = RowLayout(
        feature_size, max(stage.stored_regions, training.model.num_regions)
    ).num_bytes
    return {
        "parameters": job.parameters,
        "bytes_per_chip": memory.total * pod.chip.devices,
        "flops_per_step": flops,
        "flops_per_decode": job.flops(steps[2]),
        "batch_size": training.batch_size,
        "mesh": dict(mesh.shape),
        "images_on_devices": images,
        "store_bytes_per_chip": int(room) * pod.chip.devices,
        "examples_per_second": round(rate),
        "input_bytes_per_second_per_host": round(rate * (job.text_bytes + stored) / pod.num_hosts),
    }


def _advice(stage: Stage, memory: Memory, limit: int, mesh: Any) -> str:
    training = stage.training
    examples, room = training.batch_size // mesh.shape["data"], limit - memory.total
    whole = memory.activations * training.num_microbatches
    counts = (n for n in range(1, examples + 1) if examples % n == 0)
    if count := next((n for n in counts if whole / n <= room + memory.activations), None):
        other = not getattr(training.model, "rematerialize", True)
        also = f", or try {type(training.model).__name__}.rematerialize = True" if other else ""
        return f"Set Training.num_microbatches = {count}{also}"
    if memory.batch > memory.state + memory.weights:
        return "Lower the batch size"
    if not stage.partitioning.fully_sharded and memory.weights < limit:
        return "Set Partitioning.fully_sharded = True, or raise Partitioning.num_partitions"
    return "Raise Partitioning.num_partitions, or take a smaller model"
