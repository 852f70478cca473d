import shutil

import pytest

from crossvqa import InputError
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path


def write(folder, *names):
    with storage.stage(Path(folder), "manifest", earlier=["*.old"]) as draft:
        for name in ("manifest", *names):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text("ours")


def held(folder):
    files = (file for file in folder.rglob("[!.]*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_text() for file in files}


@pytest.mark.parametrize("name", ["b", "b/c"])
def test_a_users_file_in_the_way_is_refused_and_nothing_changes(name, tmp_path):
    write(out := tmp_path / "out", "a")
    (out / "b").write_text("mine")
    before = held(out)
    with pytest.raises(InputError, match="holds b, which crossvqa did not write"):
        write(out, name)
    assert held(out) == before


def test_a_folder_of_an_earlier_release_goes_by_the_names(tmp_path):
    for name in ("manifest", "a", "b.old", "notes"):
        (tmp_path / name).write_text("then")
    write(tmp_path, "a")
    assert held(tmp_path) == {"manifest": "ours", "a": "ours", "notes": "then"}


def test_links_stay_and_are_not_followed(tmp_path):
    (tmp_path / "site").mkdir()
    (out := tmp_path / "out").symlink_to(tmp_path / "site")
    write(out, "a")
    (out / "up").symlink_to(tmp_path)
    write(out, "b")
    assert out.is_symlink() and {f.name for f in out.glob("[!.]*")} == {"manifest", "b", "up"}


def test_an_interrupted_replacement_is_not_whole_and_resumes(tmp_path, monkeypatch):
    write(out := tmp_path / "out", "a")
    (out / "notes").write_text("mine")
    move = shutil.move
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(shutil, "move", lambda source, target: (move(source, target), 1 / 0))
        write(out, "b", "c")
    assert not (out / "manifest").exists()
    write(out, "d")
    assert held(out) == {"manifest": "ours", "d": "ours", "notes": "mine"}
