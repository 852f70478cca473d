import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_the_gin_files_and_tasks_and_runs_elsewhere(python, scenes, tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=ROOT)
    [wheel] = (tmp_path / "dist").iterdir()
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    for folder in ("gin", "tasks"):
        files = [f for f in (ROOT / folder).rglob("*") if f.suffix in (".gin", ".py")]
        assert all((site / "crossvqa" / f.relative_to(ROOT)).is_file() for f in files)
    script = (
        "import crossvqa; print(crossvqa.__file__);"
        f"crossvqa.run({{'a': r'{scenes['clean']}'}}, 'run', dry_run=True)"
    )
    done = python("-c", script, cwd=tmp_path, PYTHONPATH=site)
    assert done.stdout.startswith(str(site)) and "i_a_qa_a" in done.stderr


def test_the_cuda_extra_has_torchs_cuda():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert extras["cuda"] == ["jax[cuda13]"]
    assert "cuda13" in metadata.metadata("jax").get_all("Provides-Extra")


@pytest.mark.parametrize(("given", "expected"), [(None, "false"), ("true", "true")])
def test_jax_leaves_a_gpus_memory_for_torch(python, oracle, monkeypatch, given, expected):
    monkeypatch.delenv(name := "XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    script = "import crossvqa; from jaxlib import xla_client as x; "
    script += "print(x.generate_pjrt_gpu_plugin_options().get('preallocate', True))"
    assert python("-c", script, **{name: given} if given else {}).stdout.lower() == f"{expected}\n"
