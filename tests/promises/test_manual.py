"""The manual's commands run, its links lead somewhere, and its reference is the code's."""

import json
import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import pytest

import crossvqa
from crossvqa.cli.main import build_parser
from crossvqa.config import gin_flags

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
LONGEST_SECONDS = 3600
SET_UP = r"(?m)^(make|source) .*\n"


def blocks(page, kinds):
    return re.findall(rf"^ *```(?:{kinds})\n(.*?)^ *```", (ROOT / page).read_text(), re.M | re.S)


def script(page):
    return "".join(blocks(page, "bash"))


def save_files(page, folder):
    """Saves each block that starts with a file's name."""
    for block in blocks(page, "python|gin"):
        if named := re.match(r"# (\w+\.\w+)\n", block):
            (folder / named[1]).write_text(block)


@pytest.fixture
def project(demo_run, tmp_path):
    """A working folder that already has the demo, which is slow to make."""
    if Path(sys.prefix) != ROOT / ".venv":
        pytest.skip("run the tests with `make test`")
    shutil.copytree(demo_run[0], tmp_path / "project" / "runs" / "demo")
    return tmp_path / "project"


@pytest.fixture
def in_checkout(project):
    """Types commands into a checkout that shares the installed environment."""
    for name in "Makefile pyproject.toml requirements.txt .venv crossvqa tests tools".split():
        (project / name).symlink_to(ROOT / name)
    # Or `make` would install this folder into the shared environment.
    assert subprocess.run(["make", "--question", "install"], cwd=project).returncode == 0
    return lambda commands: typed(f"source .venv/bin/activate\n{commands}", project)


@pytest.fixture
def from_wheel(project, python):
    """Types commands into an environment with the wheel, which borrows only its dependencies."""
    python("-m", "hatchling", "build", "-t", "wheel", "-d", project.parent / "dist", cwd=ROOT)
    [wheel], venv = (project.parent / "dist").iterdir(), project.parent / "venv"
    python("-m", "venv", "--without-pip", venv)
    python("-m", "pip", "--python", venv, "install", "--no-deps", "--no-index", wheel)
    [site] = venv.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def type_in(commands):
        return typed(f"source {venv}/bin/activate\n{re.sub(SET_UP, '', commands)}", project)

    assert type_in("python -c 'import crossvqa; print(crossvqa.__file__)'").startswith(str(site))
    return type_in


@pytest.fixture(params=["in_checkout", "from_wheel"])
def shell(request, project):
    return request.getfixturevalue(request.param)


def typed(commands, folder):
    """Types them into a new shell, and returns all the output."""
    ours = ("XLA_FLAGS", "VIRTUAL_ENV", "MAKEFLAGS", "PYTEST_XDIST_WORKER")
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    environment["PATH"] = os.defpath
    # Or `make test` would come to this test again.
    environment["PYTEST_ADDOPTS"] = "--override-ini=testpaths=crossvqa/errors.py"
    shell = subprocess.Popen(
        ["bash", "-ec", commands],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    (limit := threading.Timer(LONGEST_SECONDS, os.killpg, (shell.pid, signal.SIGKILL))).start()
    try:
        output = shell.stdout.read()
        assert shell.wait() == 0, output[-3000:]
    finally:
        limit.cancel()
        if shell.poll() is None:
            os.killpg(shell.pid, signal.SIGKILL)
    return output


def lay_out_folders(real_data, project, is_whole):
    """The README's two folders. Its sample takes a quarter of an hour, so these have six images."""
    for name, subset in (("vqa2", "vqa2"), ("vizwiz", "vizwiz_600")):
        if is_whole:
            (project / name).symlink_to(real_data / subset)
            continue
        records = list(crossvqa.records(real_data / subset, split="val"))
        images = list(dict.fromkeys(record["image_path"] for record in records))[:6]
        (project / name).mkdir()
        rows = [
            {key: record[key] for key in ("question", "answers")}
            | {"image": Path(shutil.copy(record["image_path"], project / name)).name}
            for record in records
            if record["image_path"] in images
        ]
        (project / name / "questions.json").write_text(json.dumps(rows))


def test_the_readme_runs_as_typed(shell, project, real_data, downloads, usual_network, request):
    [example] = blocks("README.md", "console")
    command, shown = re.fullmatch(r"\$ (.*?[^\\]\n)(.*)", example, re.S).groups()
    for model in [usual_network.model, *re.findall(r"flax:(\S+)", command)]:
        downloads(model)
    lay_out_folders(real_data, project, is_whole := request.config.getoption("full_size"))
    drop = r"On vizwiz, SmolVLM-500M-Instruct loses ([\d.]+)"
    found, said = (float(re.search(drop, text)[1]) for text in (shell(command), shown))
    assert found == pytest.approx(said, abs=2) if is_whole else found > 0

    [program] = blocks("README.md", "python")
    (project / "program.py").write_text(program)
    output = shell(f"{script('README.md')}CROSSVQA_DATA_DIR=runs/demo/data python program.py")
    assert "gcloud compute tpus" in output and "chip-hours" in output and "regions" in output
    if "in_checkout" in request.node.name:
        assert "Passed: " in output and " passed" in output


def test_the_tutorial_finds_a_fault_and_mends_it(shell, project):
    output = shell(script("docs/tutorial.md"))
    drop = r"On blurred, {} loses (-?[\d.]+)"
    before, after = (float(re.search(drop.format(m), output)[1]) for m in ("classifier", "tuned"))
    assert before > 45 and after < 15
    last_steps = output[output.index("Stored the result as classifier") :]
    assert "The questions cost more" in last_steps and "Note:" not in last_steps
    assert "You can trust the division" in (project / "runs/first/report.html").read_text()


def test_the_training_page_runs_and_seqios_evaluator_agrees_with_diagnose(
    from_wheel, project, downloads, usual_network
):
    downloads(usual_network.model)
    shutil.copytree(ROOT / "docs" / "examples", project, dirs_exist_ok=True)
    save_files("docs/training.md", project)
    output = from_wheel(script("docs/training.md"))
    evaluated = float(re.search(r'"vqa_accuracy": ([\d.]+)', output)[1])
    diagnosed = float(re.search(r"(?m)^blurred +400 +100 +0 +0 +([\d.]+)", output)[1])
    assert evaluated > 55 and diagnosed == pytest.approx(evaluated, abs=0.06)

    job = json.loads((project / "runs/mine/model.json").read_text())
    assert job["training"]["optimizer"]["name"] == "optax.adafactor" and len(job["tasks"]) == 2
    printed = dict(re.findall(r"(?m)^crossvqa_vqa_grid_(\w+) ([\d.]+)$", output))
    cell = r" +([\d.]+) \([^)]*\)"
    rows = re.findall(rf"(?m)^(clean|blurred|night){cell}{cell}$", output)
    styles = list(enumerate(("clean", "blurred"), 1))
    grid = {f"i_{row[0]}_qa_{style}": row[n] for row in rows for n, style in styles}
    assert len(printed) == 6 and printed == grid
    assert float(printed["i_clean_qa_clean"]) > 55  # The question alone gives about 42.


def test_a_pod_job_is_tried_on_a_cpu_as_typed(from_wheel, project):
    save_files("docs/pods.md", project)
    output = from_wheel(blocks("docs/pods.md", "bash")[0])
    assert "The steps lower for it" in output and "gcloud compute tpus" in output
    assert (project / "runs/smoke/checkpoint_2").is_dir()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_flag_exists_and_every_link_leads_somewhere(page):
    lines = script(page).replace("\\\n", "").replace("$LAUNCH", "crossvqa").splitlines()
    for command in re.findall(r"(?m)^\s*(?:\w+=\S+ )?crossvqa ([^>\[\n]*)", "\n".join(lines)):
        words = shlex.split(command, comments=True)
        build_parser().parse_args(gin_flags.expand(words))
    for file, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], file


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_reference_is_up_to_date():
    for name, text in runpy.run_path(ROOT / "tools" / "write_reference.py")["pages"]().items():
        assert (ROOT / "docs" / "reference" / name).read_text() == text, "run `make reference`"


def test_each_page_that_the_code_names_exists():
    files = [file for top in ("crossvqa", "tasks", "tests") for file in (ROOT / top).rglob("*.py")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert len(named) > 3 and [page for page in named if not (ROOT / page).exists()] == []
