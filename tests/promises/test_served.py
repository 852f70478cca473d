"""Two real processes share the questions of a `vllm:` or `flax:` model, and do what one does."""

import json
import shutil
import signal

import pytest
from PIL import Image, ImageFilter

import crossvqa

COLORS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
# It passes on only what a prompt is for, which is as much as a tiny model can learn.
TEMPLATE = (
    "{% set text = messages[-1].content[-1].text %}<|im_start|><image>"
    "{{ 'w' if text.startswith('Write') else 's' if text.startswith('Someone') else 'q' }}"
)


def draw(color, number, is_blurred=False):
    image = Image.new("RGB", (64, 64), (110 + number % 30,) * 3)
    image.paste(COLORS[color], (8 + number % 7, 8 + number % 11, 50, 52))
    return image.filter(ImageFilter.GaussianBlur(3)) if is_blurred else image


def write_sources(folder, count):
    """The second has blurred images and other questions. Returns the flags that name them."""
    for name, question in (("home", "What color is it?"), ("far", "Hi, please tell me its color")):
        (folder / name).mkdir()
        rows = ["image,question,answer,split", f',"{question}",blue,train']
        for number in range(count):
            color = list(COLORS)[number % 3]
            draw(color, number, name == "far").save(folder / name / f"{color}{number}.png")
            rows.append(f'{color}{number}.png,"{question}",{color},test')
        (folder / name / "q.csv").write_text("\n".join(rows))
    return [f"--source={name}={folder / name}" for name in ("home", "far")]


@pytest.fixture
def two_hosts(vllm, on_two_hosts, tmp_path):
    """Runs a command, and returns what each host printed. Each has a cache and a GPU of its own.

    JAX is told to use a TPU, so the command fails unless it has first been moved to the CPU.
    """
    vllm.add_program("nvidia-smi", "echo 1024")

    def run(*arguments, mode="", jax_platforms="tpu", status=0):
        own = [
            vllm.environment | {"STAND_IN": mode, "XDG_CACHE_HOME": tmp_path / f"cache{host}"}
            for host in range(2)
        ]
        jobs = on_two_hosts(*arguments, environments=own, jax_platforms=jax_platforms)
        outputs = [job.finish(status) for job in jobs]
        assert not vllm.list_running()
        return outputs

    return run


def read_result(output):
    [line] = [line for line in output.splitlines() if line.startswith("{")]
    return json.loads(line)


@pytest.fixture(scope="module")
def color_model(oracle, tiny_smolvlm, tmp_path_factory):
    """The tiny SmolVLM, taught to ask for an image's colour, to approve of that, and to answer."""
    torch, transformers = oracle
    folder = shutil.copytree(tiny_smolvlm, tmp_path_factory.mktemp("color") / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    processor = transformers.AutoProcessor.from_pretrained(folder, do_image_splitting=False)
    processor.save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    images, texts = [], []
    for number in range(6):
        color = list(COLORS)[number % 3]
        pair = json.dumps({"question": "What color is it?", "answer": color})
        for text in (f"w{pair}", "s Yes", f"q {color}"):
            images.append([draw(color, 5 * number, is_blurred=number > 2)])
            texts.append(f"<|im_start|><image>{text}<end_of_utterance>")
    batch = processor(images=images, text=texts, padding=True, return_tensors="pt")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(200):
        optimizer.zero_grad()
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    return folder


def test_each_host_has_a_real_server_for_one_grid_and_one_diagnosis(
    vllm, two_hosts, color_model, tmp_path
):
    spec, run = f"vllm:{color_model}", tmp_path / "run"
    settings = ["max_turns=1", "questions_per_image=2", "max_question_share=1.0"]
    flags = [*write_sources(tmp_path, 9), *(f"--gin.Generation.{one}" for one in settings)]
    two_hosts("run", *flags, "--writer", spec, "--out", run, mode="real")
    pairs = list(crossvqa.records(run))
    assert {pair["image_source"] for pair in pairs} == {"home", "far"}
    assert all(pair["image_id"].startswith(pair["answers"][0]) for pair in pairs)

    lead, other = two_hosts("diagnose", run, "--home=home", "--model", spec, "--json", mode="real")
    result = read_result(lead)
    assert [own["accuracy"]["value"] for own in result["real"].values()] == [100, 100]
    assert result["failures"] == {} and result["tokens"]["prompt"] > 0 and "{" not in other
    assert json.loads((run / "results" / "model.json").read_text())["real"] == result["real"]
    servers = vllm.list_servers()
    assert len(servers) == 4 and all(server.requests for server in servers)
    for both in (servers[:2], servers[2:]):
        first, second = ({json.dumps(r["body"]) for r in one.requests} for one in both)
        assert not first & second


def test_a_real_server_ends_with_a_killed_command(vllm, start, color_model, tmp_path):
    command = ["diagnose", *write_sources(tmp_path, 60), "--model", f"vllm:{color_model}"]
    job = start(*command, environment=vllm.environment | {"STAND_IN": "real"})
    vllm.wait_until(lambda: any(server.requests for server in vllm.list_servers()))
    assert len(vllm.list_running()) == 4
    job.kill()
    job.finish(-signal.SIGKILL)
    vllm.wait_until(lambda: not vllm.list_running())


def test_hosts_share_the_altered_images_and_the_judge_and_agree_with_one_process(
    vllm, two_hosts, cli, tmp_path
):
    spec = vllm.write_model()
    command = ["diagnose", *write_sources(tmp_path, 60), "--model", spec, "--json"]
    judged = [*command, "--judge", spec]
    planned = read_result(two_hosts(*command, "--dry_run")[0])
    assert planned["altered_calls"] > 50 and not vllm.list_servers()
    result = read_result(two_hosts(*judged, "--out", tmp_path / "pod")[0])
    assert result["real"]["far"]["flaws"]["blur"]["cost"]
    asked = [len(server.requests) for server in vllm.list_servers()]
    assert sum(asked) == planned["calls"] + result["judge"]["clear"] and min(asked) > 60
    assert result == json.loads(cli(*judged, "--out", tmp_path / "one")[1])
    stored = [(tmp_path / run / "results" / "model.json").read_text() for run in ("pod", "one")]
    assert stored[0] == stored[1] and (tmp_path / "pod" / "report.html").exists()

    # Without a run, each host has only its own share of the replies.
    for more, started in (([], 5), ([], 5), (["--refresh"], 7)):
        assert read_result(two_hosts(*judged, *more)[0]) == result
        assert len(vllm.list_servers()) == started
    assert read_result(two_hosts(*command, "--dry_run")[0])["calls"] == 0
    files = tmp_path.glob("cache*/crossvqa/replies/*.jsonl")
    assert sum(len(file.read_text().splitlines()) for file in files) == sum(asked)


def test_a_failed_start_stops_both_hosts(vllm, two_hosts, tmp_path):
    command = ["diagnose", *write_sources(tmp_path, 3), "--model", vllm.write_model()]
    assert all("RESOURCE_EXHAUSTED" in said for said in two_hosts(*command, mode="crash", status=2))


def test_a_flax_model_or_a_file_gives_one_processs_result(two_hosts, color_model, cli, tmp_path):
    sources = write_sources(tmp_path, 6)
    ids = [
        f"{n}/{r['id']}"
        for n in ("home", "far")
        for r in crossvqa.records(tmp_path / n)
        if r["split"] == "test"
    ]
    (file := tmp_path / "mine.json").write_text(
        json.dumps([{"id": i, "answer": "red"} for i in ids])
    )
    for tested in (
        ["--model", f"flax:{color_model}", "--num_partitions=2"],
        ["--predictions", file],
    ):
        command = ["diagnose", *sources, *tested, "--json", "--out"]
        lead, _ = two_hosts(*command, tmp_path / "pod", jax_platforms="cpu")
        assert read_result(lead) == json.loads(cli(*command, tmp_path / "one")[1])
    assert len(list(tmp_path.glob("pod/results/_replies/*.jsonl"))) == 2


def test_hosts_diagnose_a_runs_own_checkpoint(on_two_hosts, undisturbed, tmp_path):
    run = shutil.copytree(undisturbed, tmp_path / "run")
    for job in on_two_hosts("diagnose", run, "--model=classifier", "--name=again"):
        job.finish()
    first, again = (
        json.loads((run / "results" / f"{name}.json").read_text())
        for name in ("classifier", "again")
    )
    assert again["predictions"] == first["predictions"] and again["real"] == first["real"]
