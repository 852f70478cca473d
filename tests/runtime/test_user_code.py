import os
import sys

import pytest

import crossvqa
from crossvqa.runtime import user_code

CODE = """
LIMIT = 3
OTHER = 1

def too_long(text):
    return len(text) > LIMIT  # A comment.

class Short:
    "A docstring."
    def __init__(self):
        self.words, self._calls = {"a", "b"}, 0
    def reject(self, candidates, style):
        return [too_long(c) for c in candidates]
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    return tmp_path


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("LIMIT = 3", "LIMIT = 4", True),
        ("> LIMIT", ">= LIMIT", True),
        ("in candidates", "in candidates[1:]", True),
        ("OTHER = 1", "OTHER = 2", False),
        ("A comment", "Another", False),
        ("A docstring", "Another", False),
    ],
)
def test_only_a_change_to_what_a_part_uses_changes_its_rules(here, old, new, matters):
    def rules(name, code):
        (here / f"{name}.py").write_text(code)
        found = user_code.describe_behaviour(user_code.resolve(f"{name}:Short")())
        del sys.modules[name]
        return found

    assert (rules("one", CODE) != rules("two", CODE.replace(old, new))) == matters


def test_code_without_a_file_and_public_attributes_count_too():
    def part(code):
        exec(code, namespace := {"__name__": "typed_at_a_prompt"})
        return namespace["Short"]()

    first, same, other = part(CODE), part(CODE), part(CODE.replace("too_long(c)", "c"))
    vars(same).update(_calls=5)  # What a user's object keeps private does not count.
    assert (
        user_code.describe_behaviour(first)
        == user_code.describe_behaviour(same)
        != user_code.describe_behaviour(other)
    )
    same.words.add("c")
    assert user_code.describe_behaviour(first) != user_code.describe_behaviour(same)


def test_the_working_directory_stays_on_the_path_only_if_it_was_used(here):
    (here / "lazy_one.py").write_text("def f():\n import lazy_two\n return lazy_two.X")
    (here / "lazy_two.py").write_text("X = 7")
    assert user_code.resolve("os:getcwd") is os.getcwd and str(here) not in sys.path
    assert user_code.resolve("lazy_one:f")() == 7


def test_a_base_class_of_ours_counts_by_its_name_and_not_its_code():
    class Mine(crossvqa.Writer):
        def write(self, images, style):
            return []

    assert ["Writer"] in user_code.describe_behaviour(Mine())[0]
