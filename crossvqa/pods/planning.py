"""The models that a gin configuration would train or ask, and what each takes of a TPU type."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from crossvqa.chat import specs
from crossvqa.config import parsing
from crossvqa.config.jobs import TrainJob, import_tasks
from crossvqa.config.recipe import Recipe
from crossvqa.data.feature_store import RowLayout
from crossvqa.errors import InputError, list_some
from crossvqa.generation.settings import ROLES
from crossvqa.models.model import DataInfo
from crossvqa.models.vlm import VlmConfig
from crossvqa.pods.chat_lowering import measure_chat_model
from crossvqa.pods.lowering import (
    UTILIZATION,
    AbstractJob,
    Memory,
    Shapes,
    lower_for_tpu,
)
from crossvqa.runtime.paths import PathLike
from crossvqa.tasks import registry
from crossvqa.text.chat_format import Turn
from crossvqa.text.english.categories import CATEGORIES
from crossvqa.text.pieces import UNK_ID
from crossvqa.text.vocabulary import VocabularySizes
from crossvqa.training.hardware import Slice
from crossvqa.training.mesh import Partitioning
from crossvqa.training.steps import Training
from crossvqa.training.task_data import resolve_lengths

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
# The tokens of a usual prompt with its reply.
_PROMPT = 32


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


@dataclasses.dataclass(frozen=True)
class ChatStage:
    """A published model, named after the first role that it has in a run."""

    name: str
    model: str
    partitioning: Partitioning


def list_stages(
    files: Sequence[PathLike],
    bindings: Sequence[str],
    search_paths: Sequence[PathLike],
    overrides: Sequence[str] = (),
) -> Iterator[Stage | ChatStage]:
    """Yields the models of a recipe, or the one model of a `train` job."""
    # The bindings are not parsed yet, since they may name what only a run file brings in.
    text = "\n".join([parsing.render_config(files, (), search_paths), *bindings])
    if ".Recipe." in text:
        [whole], _ = parsing.configure([Recipe], files, bindings, search_paths, overrides=overrides)
        data = {
            "sizes": whole.preparation.sizes,
            "stored_regions": whole.preparation.featurizer.num_regions,
        }
        for name, training in whole.trainings.items():
            decoding = training if name == "classifier" else whole.generation
            yield Stage(name, training, whole.partitioning, decoding.batch_size, **data)
        yield from _list_chat_stages(whole)
        return
    if ".TrainJob." not in text:
        files = ["runs/pretrain.gin", *files]
    unset = parsing.find_unset_macros(parsing.render_config(files, bindings, search_paths))
    stand_ins = [f"{name} = {_STAND_INS[name]}" for name in unset if name in _STAND_INS]
    [job], _ = parsing.configure([TrainJob], files, [*bindings, *stand_ins], search_paths)
    if registry.find_features(job.training.model.features) is None:
        import_tasks(job.module)
    yield Stage("model", job.training, job.partitioning, job.training.batch_size, job.task)


def plan_stages(
    found: Sequence[Stage | ChatStage], pod: Slice, feature_size: int = FEATURE_SIZE
) -> dict[str, Any]:
    """Estimates each stage, and returns what `plan` does."""
    networks = (stage.training.model for stage in found if isinstance(stage, Stage))
    # A SmolVLM's features are as wide as its decoder.
    models, widths = {}, [one.width for one in networks if isinstance(one, VlmConfig)]
    for stage in found:
        try:
            if isinstance(stage, ChatStage):
                models[stage.name] = _estimate_chat(stage, pod)
            else:
                size = widths[0] if widths else feature_size
                models[stage.name] = _estimate(stage, pod, size)
        except InputError as error:
            raise InputError(f"the {stage.name} on {pod.name}: {error}") from error
    sizes = {"chips": pod.num_chips, "hosts": pod.num_hosts, "chip_memory": pod.chip.memory}
    return {"tpu_type": pod.name, **sizes, **models[found[0].name], "models": models}


def make_abstract_job(stage: Stage, mesh: Any, feature_size: int) -> AbstractJob:
    """Returns a stage's job, with the largest vocabulary that its limits allow."""
    sizes = stage.sizes
    is_pretrained = getattr(stage.training.model, "pretrained", None)
    info = DataInfo(
        num_pieces=_T5_PIECES if is_pretrained else sizes.pieces,
        sep_id=UNK_ID + 1,
        num_styles=_NUM_STYLES,
        num_prefixes=_NUM_STYLES * sizes.prefixes,
        num_categories=len(CATEGORIES),
        num_answers=sizes.answers,
        feature_moments=np.ones((2, 2, feature_size), np.float32),
        turn=_TURN,
    )
    return AbstractJob(
        stage.training, info, _find_shapes(stage), mesh, stage.partitioning.fully_sharded
    )


def _find_shapes(stage: Stage) -> Shapes:
    needed = stage.training.model.features
    if (features := registry.find_features(needed, stage.task)) is None:
        raise InputError(
            f"it reads {list_some(needed)}; set MIXTURE_OR_TASK_NAME to a task with them"
        )
    lengths = resolve_lengths(features, stage.training.feature_lengths or {})
    return {
        name: jax.ShapeDtypeStruct((lengths[name],) if f.rank else (), f.dtype.as_numpy_dtype)
        for name, f in features.items()
        if f.dtype.is_numeric
    }


def _estimate(stage: Stage, pod: Slice, feature_size: int) -> dict[str, Any]:
    training, mesh = stage.training, stage.partitioning.make_abstract_mesh(pod.num_devices)
    job = make_abstract_job(stage, mesh, feature_size)
    device_memory = pod.chip.memory // pod.chip.devices
    memory, room = job.estimate_memory(), stage.partitioning.count_store_bytes(device_memory)
    if memory.total > device_memory:
        raise InputError(
            f"needs about {memory.total * pod.chip.devices / 1e9:,.1f} GB a chip, which has "
            f"{pod.chip.memory / 1e9:.1f}. {_advise(stage, memory, device_memory, mesh)}"
        )
    images = int(room // job.learner.layout.num_bytes) * mesh.size
    streamed, held = job.trace_train_step(None), job.trace_train_step(images)
    decoding = job.trace_decode_step(stage.decode_batch_size)
    for step in (streamed, held, decoding):
        lower_for_tpu(step)
    flops = job.count_flops(streamed)
    rate = training.batch_size * UTILIZATION * pod.num_chips * pod.chip.peak_flops / max(flops, 1)
    stored = RowLayout(
        feature_size, max(stage.stored_regions, training.model.num_regions)
    ).num_bytes
    return {
        "parameters": job.parameters,
        "bytes_per_chip": memory.total * pod.chip.devices,
        "flops_per_step": flops,
        "flops_per_decode": job.count_flops(decoding),
        "batch_size": training.batch_size,
        "mesh": dict(mesh.shape),
        "images_on_devices": images,
        "store_bytes_per_chip": int(room) * pod.chip.devices,
        "examples_per_second": round(rate),
        "input_bytes_per_second_per_host": round(rate * (job.text_bytes + stored) / pod.num_hosts),
    }


def _advise(stage: Stage, memory: Memory, limit: int, mesh: Any) -> str:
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


def _list_chat_stages(recipe: Recipe) -> Iterator[ChatStage]:
    names = {role: specs.find_flax_name(getattr(recipe.generation, role)) for role in ROLES}
    for role, name in names.items():
        if name and (role, name) != ("checker", names["writer"]):
            yield ChatStage(role, name, recipe.partitioning)


def _estimate_chat(stage: ChatStage, pod: Slice) -> dict[str, Any]:
    """Reads the model's settings, and not its weights. Each host has a mesh of its own."""
    mesh = stage.partitioning.make_abstract_mesh(pod.num_devices // pod.num_hosts)
    memory = pod.chip.memory // pod.chip.devices
    costs = measure_chat_model(stage.model, mesh, memory)
    if (needed := costs.weight_bytes + costs.pool_bytes) > memory:
        raise InputError(
            f"needs about {needed * pod.chip.devices / 1e9:,.1f} GB a chip, which has "
            f"{pod.chip.memory / 1e9:.1f}. Raise Partitioning.num_partitions"
        )
    rows = mesh.shape["data"] * pod.num_hosts
    tokens = costs.head_tokens + _PROMPT
    an_image = costs.tile_flops + tokens * costs.reading_flops / costs.reading_tokens
    rate = UTILIZATION * pod.num_chips * pod.chip.peak_flops / an_image
    return {
        "parameters": costs.parameters,
        "bytes_per_chip": costs.weight_bytes * pod.chip.devices,
        "flops_per_step": rows * costs.reading_flops,
        "flops_per_decode": rows * costs.writing_flops,
        "batch_size": rows * costs.reading_tokens,
        "mesh": {"data": rows, "model": mesh.shape["model"]},
        "images_on_devices": rows * (costs.slots // costs.head_tokens),
        "store_bytes_per_chip": costs.pool_bytes * pod.chip.devices,
        "examples_per_second": round(rate),
        "input_bytes_per_second_per_host": round(rate * 3 * costs.tile_side**2 / pod.num_hosts),
    }
