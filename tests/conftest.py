import gc
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import filelock
import jax
import pytest
from PIL import Image

from crossvqa.runtime import hub

os.environ["NO_GCE_CHECK"] = "true"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # Or `datasets` reports each load to its maker.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.pop("CROSSVQA_DATA_DIR", None)
os.environ["JAX_PLATFORMS"] = "cpu"
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)

# Compiling is most of the tests' time. XLA aborts on a flag that it does not know.
jax.config.update("jax_disable_most_optimizations", True)
QUICK = "--xla_cpu_parallel_codegen_split_count=1 --xla_cpu_multi_thread_eigen=false"
QUICK += " --xla_cpu_use_fusion_emitters=false" * jax.__version__.startswith("0.10.")
os.environ["XLA_FLAGS"] = QUICK
# Tracing is much of the rest, and spends some of its time on these two.
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(200_000, 50, 100)

ARCHIVES = sorted(Path(__file__).parent.glob("releases/*/run.tar.xz"))
# A test that uses one of these fixtures is slow, marked or not.
SLOW_FIXTURES = {"demo_run", "downloads", "four_sources", "start"}


def pytest_addoption(parser):
    text = "give the slow tests the whole demo, twenty kills and every row"
    parser.addoption("--full_size", action="store_true", help=text)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker runs the whole demo first, while the other starts on the tests of processes."""

    def turn(item):
        names = getattr(item, "fixturenames", ())
        return 0 if "demo_run" in names else 1 if "start" in names else 2

    items.sort(key=turn)
    for item in items:
        group = ["demo", "processes", item.nodeid.partition("::")[0]][turn(item)]
        item.add_marker(pytest.mark.xdist_group(group))
        if SLOW_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def spare_memory(request, monkeypatch):
    """Loads a published model on one device, and collects the garbage afterwards.

    Each virtual device would get its own copy of the weights: over 10 GB for the vision models.
    The tests with tiny weights use all eight devices.
    """
    if published := "downloads" in request.fixturenames:
        monkeypatch.setattr(jax, "local_devices", lambda: jax.devices()[:1])
        monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    yield
    if published:
        jax.clear_caches()
        gc.collect()


def pytest_sessionfinish():
    gc.freeze()  # Or a worker takes so long to exit that it is interrupted.


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(pytestconfig):
    """The workers, the processes that they start and later runs compile each program once."""
    options = {
        "jax_compilation_cache_dir": str(pytestconfig.cache.mkdir("compiled")),
        "jax_persistent_cache_min_compile_time_secs": 0.05,
    }
    for name, value in options.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(scope="session", autouse=True)
def usual_network():
    """Has `diagnose` compare images without a download. It gives what would have done that."""
    from crossvqa.diagnosis import samples
    from crossvqa.vision.blobs import Blobs

    with pytest.MonkeyPatch.context() as patch:
        usual = samples.choose_network()
        patch.setattr(samples, "choose_network", Blobs)
        yield usual


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty cache in place of the user's."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Has one worker fill a folder of some name for all."""
    own = tmp_path_factory.getbasetemp()
    common_folder = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def folder(name, fill):
        with filelock.FileLock(common_folder / f"{name}.lock"):
            if not (done := common_folder / f"{name}.done").exists():
                (common_folder / name).mkdir(exist_ok=True)
                fill(common_folder / name)
                done.touch()
        return common_folder / name

    return folder


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("CROSSVQA_TEST_DATA")):
        pytest.skip("set CROSSVQA_TEST_DATA to the folder of public data (docs/extending.md)")
    return Path(folder)


@pytest.fixture(scope="session")
def downloads():
    """Marks a test of a published model. It gives a function that checks that one is served."""
    if not os.environ.get("CROSSVQA_TEST_DOWNLOADS"):
        pytest.skip("set CROSSVQA_TEST_DOWNLOADS to fetch published models (docs/extending.md)")

    def served(name):
        with hub.open_model(name, "config.json"):
            return name

    return served


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Skips a test whose published model the hub withholds. Any other fault still fails it."""
    try:
        return (yield)
    except hub.ModelRefusedError as error:
        if "downloads" not in item.fixturenames or error.status not in (403, 404):
            raise
        pytest.skip(f"{item.name}: the hub answers {error.status.value} for {error.name}")


@pytest.fixture(scope="session")
def oracle():
    torch = pytest.importorskip("torch", reason="run `make oracle-install`")
    import transformers

    return torch, transformers


@pytest.fixture
def image():
    """Writes a small image, and returns its path."""

    def write(path, color="red"):
        path.parent.mkdir(parents=True, exist_ok=True)
        canvas = Image.new("RGB", (32, 24), "white")
        canvas.paste(color, (4, 4, 20, 20))
        canvas.save(path)
        return path

    return write


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its status, stdout and stderr."""
    from crossvqa.cli.main import main

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def python():
    """Runs a new interpreter, which must succeed, and returns the finished process."""

    def run(*arguments, cwd=None, **environment):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {name: str(value) for name, value in environment.items()},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done

    return run


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Small drawn sources, by name."""
    from crossvqa.scenes.sources import Scenes

    return Scenes(train_images=24, held_out_images=6).write(tmp_path_factory.mktemp("s") / "s")


@pytest.fixture(scope="session")
def data_dir(scenes, tmp_path_factory):
    """The scenes prepared under the paper's names. `vizwiz` also has a log without images."""
    import crossvqa

    folder = tmp_path_factory.mktemp("prepared")
    log = folder / "log_train.csv"
    log.write_text("question,answer\nWhat is this?,A T-shirt\nRead this label for me.,\n")
    sources = {"vqa2": scenes["clean"], "vizwiz": [scenes["blurred"], log], "oid": scenes["night"]}
    crossvqa.prepare(sources, folder / "data", recipe="demo")
    return Path(folder / "data")


@pytest.fixture(scope="session")
def demo_run(python, made_once):
    """The real demo, run once as a user would, from a folder with a `runs` folder in it."""

    def fill(home):
        (home / "runs").mkdir(exist_ok=True)
        flags = f"{QUICK} --xla_backend_optimization_level=1"
        done = python("-m", "crossvqa", "demo", cwd=home, HF_HUB_OFFLINE=1, XLA_FLAGS=flags)
        (home / "stdout").write_text(done.stdout)

    home = made_once("home", fill)
    return home / "runs" / "demo", (home / "stdout").read_text()


@pytest.fixture
def run(demo_run, tmp_path):
    """A copy of the demo to change."""
    return shutil.copytree(demo_run[0], tmp_path / "run")


@pytest.fixture(scope="session")
def four_sources(made_once):
    """A run with long names, on which three models were diagnosed."""
    import long_names

    return made_once("four_sources", long_names.write_run) / "run"


@pytest.fixture(params=ARCHIVES, ids=lambda file: file.parent.name)
def old_run(request, tmp_path):
    """A tiny run that a release wrote, with its settings and the figures that it gave."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    # The releases also said `picture` in settings and keys. This is the changelog's upgrade step.
    text = (tmp_path / "expected.json").read_text().replace("pictured_styles", "styles_with_images")
    expected = json.loads(re.sub(r"(?<=_)picture|picture(?=_)", "image", text))
    version = json.loads((tmp_path / "run" / "run.json").read_text())["format_version"]
    return SimpleNamespace(run=tmp_path / "run", format=version, **expected)


@pytest.fixture
def browser():
    """Opens a page in Chromium. Its `problems` are console errors and requests to other hosts.

    One that is opened `beside` another is a tab of the same window.
    """
    if not (program := shutil.which("chromium")):
        pytest.skip("install chromium (docs/extending.md)")
    from playwright.sync_api import sync_playwright

    def open_page(url, width=1280, beside=None):
        size = {"width": width, "height": 667 if width < 500 else 800}
        page = (beside.context if beside else chromium.new_context(viewport=size)).new_page()
        page.set_default_timeout(20_000)
        page.problems, own = [], ("data:", url.partition("?")[0])
        page.on("console", lambda m: m.type == "error" and page.problems.append(m.text))
        page.on("pageerror", lambda error: page.problems.append(error))
        page.on("request", lambda r: r.url.startswith(own) or page.problems.append(r.url))
        page.goto(url)
        return page

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        chromium = playwright.chromium.launch(executable_path=program, args=quiet)
        yield open_page
        chromium.close()


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    from firefox import launch

    if not (program := shutil.which("firefox-esr")):
        pytest.skip("install firefox-esr (docs/extending.md)")
    with launch(program, tmp_path_factory.mktemp("firefox")) as tab:
        yield tab


@pytest.fixture(params=[1280, 375], ids=["desktop", "phone"])
def width(request):
    return request.param


@pytest.fixture(scope="session")
def serious_faults():
    """Lists what axe-core finds serious or critical on a page."""
    from axe_playwright_python.sync_playwright import Axe

    def check(page):
        found = Axe().run(page).response["violations"]
        serious = (one for one in found if one["impact"] in ("serious", "critical"))
        return [(one["id"], one["nodes"][0]["html"][:200]) for one in serious]

    return check
