import json
import re
import shutil

import pytest

import crossvqa
from crossvqa import InputError
from crossvqa.architectures import published
from crossvqa.pods import job_stages, planning
from crossvqa.pods.lowering import lower_for_tpu, measure_decoding

TINY = ["models/vqag_tiny.gin"]


@pytest.mark.parametrize(("tpu_type", "devices"), [("v3-32", 32), ("v5litepod-256", 256)])
@pytest.mark.slow
def test_every_paper_size_model_lowers(cli, tpu_type, devices):
    status, output, errors = cli("plan", "--tpu_type", tpu_type, "--recipe=paper", "--json")
    assert status == 0, errors
    plan = json.loads(output)
    assert list(plan["models"]) == ["generator", "tagger", "classifier"]
    for model in plan["models"].values():
        assert model["mesh"] == {"data": devices, "model": 1}
        assert 12 * model["parameters"] < model["bytes_per_chip"] < plan["chip_memory"]
    # Training takes about 6 FLOPs a parameter and token, and each token meets half of them.
    tokens = 4096 * (2 + 16 + 24 + 16 + 48) / 2
    assert plan["flops_per_step"] == pytest.approx(6 * plan["parameters"] * tokens, rel=0.15)
    trained = [f"training the {name}" for name in (*plan["models"], "question-only model")]
    assert list(plan["stages"]) == ["featurizing", *trained, "writing the grid"]
    assert plan["stages"]["writing the grid"]["work"] == f"{2 * 2 * 3000 * 6 * 16:,} pairs"
    assert plan["stages"]["writing the grid"]["bound"] != "FLOPs"
    assert plan["hours"] == pytest.approx(sum(one["hours"] for one in plan["stages"].values()))


def test_the_lowered_program_is_for_the_whole_mesh():
    layout = ["Partitioning.num_partitions = 2", "Partitioning.fully_sharded = True"]
    [stage] = job_stages.list_stages(TINY, [*layout, "BATCH_SIZE = 256"], ())
    job = planning.make_abstract_job(stage, stage.partitioning.make_abstract_mesh(256), 8)
    text = lower_for_tpu(job.trace_train_step(10_000)).as_text()
    assert "num_partitions = 256" in text and '"data"=128, "model"=2' in text


def test_a_model_file_alone_takes_bindings_of_the_run_file(python):
    flags = ["--tpu_type=v5e-4", f"--gin_file={TINY[0]}", "--gin.Partitioning.num_partitions=2"]
    text = python("-m", "crossvqa", "plan", *flags).stdout
    assert "2 x 2" in text and "1 ms of latency" in text
    assert re.search(r"training the model +1,000 steps +0.00028 +0.0011 +latency", text)


def test_a_model_that_cannot_fit_is_refused_with_advice_that_works():
    large = ["BATCH_SIZE = 262144"]
    with pytest.raises(InputError, match=r"GB a chip, which has 17\.2") as refusal:
        crossvqa.plan("v5e-4", TINY, large)
    [advice] = re.findall(r"Training.num_microbatches = \d+", str(refusal.value))
    assert crossvqa.plan("v5e-4", TINY, [*large, advice])["bytes_per_chip"] < 17.2e9


@pytest.mark.parametrize(
    ("tpu_type", "message"),
    [
        ("v5e-256", "a batch of 64 does not divide .* a multiple of 256"),
        ("v4-31", "the sizes of v4 are 8, 16, 32"),
        ("a100", "unknown TPU type"),
    ],
)
def test_what_cannot_run_is_refused(tpu_type, message):
    with pytest.raises(InputError, match=message):
        crossvqa.plan(tpu_type, TINY)


@pytest.mark.parametrize("rank", [4, None])
def test_a_tuned_smolvlm_lowers(rank):
    layout = ["Partitioning.num_partitions = 2", "Partitioning.fully_sharded = True"]
    changes = [*layout, "VlmGeneratorConfig.num_layers = 2", f"LORA_RANK = {rank}"]
    plan = crossvqa.plan("v5e-16", ["models/vqag_smolvlm_256m.gin"], changes)
    assert plan["mesh"] == {"data": 8, "model": 2}
    kernels = [(576, 576), (576, 192), (576, 192), (576, 576), *[(576, 1536)] * 3]
    trained = 2 * sum(rank * (a + b) if rank else a * b for a, b in kernels) + 2 * 576
    assert plan["parameters"] == trained + (0 if rank else 576 * (2 * 49_280 + 5))


# The decoders' sizes as their published config.json files have them, and their parameters.
GEMMA_3 = {
    "4b": (dict(hidden_size=2560, intermediate_size=10240, num_hidden_layers=34), 3_209e6 + 675e6),
    "27b": (
        dict(hidden_size=5376, intermediate_size=21504, num_hidden_layers=62, head_dim=128)
        | dict(num_attention_heads=32, num_key_value_heads=16, query_pre_attn_scalar=168),
        25_600e6 + 1_416e6,
    ),
}


def describe_gemma_3(size, tiny, folder):
    shutil.copytree(tiny, folder, ignore=shutil.ignore_patterns("model*"))
    text = dict(sliding_window=1024, rope_scaling={"factor": 8.0, "rope_type": "linear"})
    vision = dict(hidden_size=1152, intermediate_size=4304, num_attention_heads=16)
    vision |= dict(image_size=896, patch_size=14, num_hidden_layers=27)
    config = dict(model_type="gemma3", text_config=text | GEMMA_3[size][0], vision_config=vision)
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.mark.parametrize(("size", "partitions"), [("4b", 1), ("27b", 4)])
def test_gemma_3_is_planned_and_lowered_as_a_writer(tiny_gemma3, tmp_path, size, partitions):
    writer = f"flax:{describe_gemma_3(size, tiny_gemma3, tmp_path / 'm')}"
    layout = [f"Partitioning.num_partitions = {partitions}"]
    plan = crossvqa.plan("v6e-16", gin_bindings=layout, writer=writer)
    assert plan["parameters"] == pytest.approx(GEMMA_3[size][1] + 417e6, rel=0.002)
    assert plan["mesh"] == {"data": 16 // partitions, "model": partitions}
    assert plan["stages"]["writing the grid"]["chip_hours"] > 0
    if partitions > 1:
        with pytest.raises(InputError, match=r"Raise Partitioning.num_partitions"):
            crossvqa.plan("v6e-16", writer=writer)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "partitions"), [("4b", 1), ("27b", 4)])
def test_gemma_3_is_planned_and_lowered_for_tuning(tiny_gemma3, tmp_path, size, partitions):
    files = [f"models/vqag_gemma3_{size}.gin"]
    layout = [f"Partitioning.num_partitions = {partitions}", "BATCH_SIZE = 64"]
    plan = crossvqa.plan("v5p-32", files, layout)
    assert plan["mesh"] == {"data": 16 // partitions, "model": partitions}
    assert plan["bytes_per_chip"] > 4 * GEMMA_3[size][1] / partitions
    [stage] = job_stages.list_stages(files, [], [])
    with published.open_model(describe_gemma_3(size, tiny_gemma3, tmp_path / "m")) as model:
        assert stage.training.model.size == model.decoder


def test_a_flax_writer_is_planned_from_its_settings(oracle, tiny_smolvlm, tmp_path):
    folder = shutil.copytree(tiny_smolvlm, tmp_path / "m", ignore=lambda *_: ["model.safetensors"])
    halves = ["Partitioning.num_partitions = 2"]
    plan = crossvqa.plan("v5e-16", gin_bindings=halves, writer=f"flax:{folder}")
    assert list(plan["models"]) == ["writer"] and plan["mesh"] == {"data": 8, "model": 2}
    peer = oracle[1].AutoModelForImageTextToText.from_pretrained(tiny_smolvlm)
    assert plan["parameters"] == peer.num_parameters() - 16  # The patches' bias is folded in.
    config = json.loads((folder / "config.json").read_text())
    config["text_config"] |= {"hidden_size": 8192, "intermediate_size": 2**18}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"the writer on .* Raise Partitioning.num_partitions"):
        crossvqa.plan("v5e-16", writer=f"flax:{folder}")


def test_a_launch_takes_flax_models_and_refuses_those_that_need_torch(tiny_smolvlm):
    def launch(*words, **options):
        return crossvqa.launch("v5e-16", [*words, "--out=gs://b/r"], dry_run=True, **options)

    run = ["run", "--source=a=gs://b/a", "--writer", f"flax:{tiny_smolvlm}"]
    assert list(launch(*run)["plan"]["models"]) == ["writer"]
    for words in (
        [*run, "--filter_model=hf:some/model"],
        [*run, "--gin.Generation.checker=hf:some/model"],
        ["generate", "gs://b/r", "--source=a=gs://b/a", "--writer", "hf:some/model"],
    ):
        with pytest.raises(InputError, match=r"needs torch.*flax:some/model"):
            launch(*words)
        assert launch(*words, cluster="c", image="with-torch")["commands"]


def test_training_takes_its_steps_flops_at_the_stated_share_of_the_peak():
    plan = crossvqa.plan("v5e-4", TINY, ["BATCH_SIZE = 8192", "TRAIN_STEPS = 36000"])
    seconds = plan["flops_per_step"] / (4 * 197e12 * 0.4 / 6)  # It trains in float32.
    assert plan["hours"] == pytest.approx(10 * seconds) == plan["chip_hours"] / 4
    assert plan["examples_per_second"] == round(8192 / seconds)


def test_a_beam_step_reads_all_the_decoders_weights_on_every_device():
    sizes = {"width": 64, "mlp_width": 256, "num_layers": 2}
    [stage] = job_stages.list_stages(
        TINY, [f"GeneratorConfig.{k} = {v}" for k, v in sizes.items()], ()
    )
    job = planning.make_abstract_job(stage, mesh := stage.partitioning.make_abstract_mesh(4), 8)
    one, two = (measure_decoding(job.trace_decode_step(4 * each), mesh, 1) for each in (1, 2))
    # In each layer: self-attention, the query and output of cross-attention, and the MLP.
    weights = 2 * (6 * 64 * 64 + 2 * 64 * 256) + 64 * stage.sizes.pieces
    assert 2 * one.step_bytes - two.step_bytes == pytest.approx(4 * weights, rel=0.02)
    assert two.step_bytes > one.step_bytes and two.step_flops == 2 * one.step_flops


@pytest.fixture
def resize(tiny_smolvlm, tmp_path):
    """Returns the settings, without weights, of a SmolVLM whose decoder has so many parameters."""

    def write(parameters):
        config = json.loads((folder / "config.json").read_text())
        inner = parameters / (3 * 1024 * config["text_config"]["num_hidden_layers"])
        config["text_config"] |= {"hidden_size": 1024, "intermediate_size": int(inner) // 8 * 8}
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    folder = shutil.copytree(tiny_smolvlm, tmp_path / "m", ignore=lambda *_: ["model.safetensors"])
    return write


def test_a_vllm_model_gets_the_devices_that_it_needs_or_is_refused(resize):
    plan = crossvqa.plan("v5e-16", writer=f"vllm:{resize(8e9)}")
    assert plan["mesh"] == {"data": 8, "model": 2}
    assert plan["bytes_per_chip"] == pytest.approx(8e9, rel=0.01)
    assert list(plan["stages"]) == ["writing the grid", "checking"] and plan["hours"] > 0
    with pytest.raises(InputError, match="Take a smaller model"):
        crossvqa.plan("v5e-16", writer=f"vllm:{resize(33e9)}")


def test_a_diagnosis_plans_its_flax_model(resize):
    words = ["diagnose", "gs://b/r", f"--model=flax:{resize(12e9)}"]
    with pytest.raises(InputError, match=r"the model on .* Raise `num_partitions`"):
        crossvqa.launch("v5e-16", words, dry_run=True)
    words += ["--num_partitions=2", "--judge=openai:j"]
    plan = crossvqa.launch("v5e-16", words, dry_run=True)["plan"]
    assert plan["mesh"] == {"data": 8, "model": 2} and plan["stages"]["answering"]["hours"] > 0
    assert plan["stages"]["judging"]["hours"] is None and plan["hours"] is None
