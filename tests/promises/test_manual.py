"""The manual's commands run, its links lead somewhere, and its reference is the code's."""

import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import pytest

from crossvqa.cli.main import build_parser
from crossvqa.config import gin_flags

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LONGEST_SECONDS = 1800


def script(page):
    return "".join(re.findall(r"^ *```bash\n(.*?)^ *```", (ROOT / page).read_text(), re.M | re.S))


@pytest.fixture
def checkout(demo_run, tmp_path):
    """It shares the installed environment, and already has the demo, which is slow to make."""
    if Path(sys.prefix) != ROOT / ".venv":
        pytest.skip("run the tests with `make test`")
    for name in "Makefile pyproject.toml requirements.txt .venv crossvqa tests tools".split():
        (tmp_path / name).symlink_to(ROOT / name)
    # Or `make` would install this folder into the shared environment.
    assert subprocess.run(["make", "--question", "install"], cwd=tmp_path).returncode == 0
    shutil.copytree(demo_run[0], tmp_path / "runs" / "demo")
    return tmp_path


def typed(commands, folder):
    """Types them into a new shell, visits any link that is served, and returns all the output."""
    ours = ("XLA_FLAGS", "VIRTUAL_ENV", "MAKEFLAGS", "PYTEST_XDIST_WORKER")
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    environment["PATH"] = os.defpath
    # Or `make test` would come to this test again.
    environment["PYTEST_ADDOPTS"] = "--override-ini=testpaths=crossvqa/errors.py"
    shell = subprocess.Popen(
        # A job in the background inherits a Ctrl-C that is ignored.
        ["env", "--default-signal=INT", "bash", "-ec", commands],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    (limit := threading.Timer(LONGEST_SECONDS, os.killpg, (shell.pid, signal.SIGKILL))).start()
    output = ""
    try:
        for line in shell.stdout:
            output += line
            if link := re.search(r"http://127\.0\.0\.1:\d+/", line):
                with urllib.request.urlopen(link[0]) as page:
                    output += page.read().decode()
                os.killpg(shell.pid, signal.SIGINT)
        assert shell.wait() == 0, output[-3000:]
    finally:
        limit.cancel()
        if shell.poll() is None:
            os.killpg(shell.pid, signal.SIGKILL)
    return output


def test_the_tutorial_the_readme_and_the_smoke_tests_run_as_typed(
    checkout, downloads, usual_network
):
    tutorial = script("docs/tutorial.md")
    for model in [usual_network.model, *re.findall(r"flax:(\S+)", tutorial)]:
        downloads(model)
    output = typed(tutorial, checkout)
    assert (
        re.search(r"On blurred, SmolVLM.* for the images and .* for the questions", output)
        and "How to judge" in output
    )
    assert "You can trust the division" in (checkout / "runs/first/report.html").read_text()

    output = typed(script("README.md"), checkout)
    assert "Passed: " in output and " passed" in output

    output = typed(script("docs/smoke-tests.md").replace("make smoke\n", ""), checkout)
    assert "The steps lower for it" in output and (checkout / "runs/smoke/checkpoint_20").is_dir()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_flag_exists_and_every_link_leads_somewhere(page):
    lines = script(page).replace("\\\n", "").replace("$LAUNCH", "crossvqa").splitlines()
    for command in re.findall(r"(?m)^\s*(?:\w+=\S+ )?crossvqa ([^>\[\n]*)", "\n".join(lines)):
        words = shlex.split(command.replace("$SOURCES", "--source a=b"), comments=True)
        build_parser().parse_args(gin_flags.expand(words))
    for file, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], file


def test_the_readme_lists_every_page():
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in PAGES[0].read_text()] == []


def test_the_reference_is_up_to_date():
    for name, text in runpy.run_path(ROOT / "tools" / "write_reference.py")["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == text, "run `make reference`"
