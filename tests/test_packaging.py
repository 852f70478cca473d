import zipfile
from pathlib import Path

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
    output = python("-c", script, cwd=tmp_path, PYTHONPATH=site).stdout
    assert output.startswith(str(site)) and "i_a_qa_a" in output
