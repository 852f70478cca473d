import os

import pytest

from crossvqa import InputError
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path


def test_a_failed_write_leaves_the_old_output(tmp_path):
    storage.write_text(Path(tmp_path, "out"), "old")
    with pytest.raises(TypeError):
        storage.write_lines(Path(tmp_path, "out"), [{"a": 1}, {"b": object()}])
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out", "old")]


def test_a_full_disk_names_the_output(tmp_path):
    with (
        pytest.raises(OSError, match=r"cannot write .*/out: .*No space left"),
        storage.stage(Path(tmp_path, "out")),
    ):
        Path("/dev/full").write_bytes(b"x")
    assert not os.listdir(tmp_path)


def test_data_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="needs a newer crossvqa"):
        storage.read_manifest(Path(tmp_path, "run.json"))


def test_a_url_of_another_kind_is_not_taken_for_a_folder():
    with pytest.raises(InputError, match="only local paths and gs://"):
        paths.as_path("s3://bucket/run")


def test_a_folder_claimed_for_some_names_still_guards_others(tmp_path):
    storage.claim(Path(tmp_path), "data.json")
    for name in ("data.json", "config.gin"):
        (tmp_path / name).write_text("")
    storage.claim(Path(tmp_path), "data.json", "splits")
    with pytest.raises(InputError, match=r"holds config\.gin, which crossvqa did not write"):
        storage.claim(Path(tmp_path), "config.gin")
