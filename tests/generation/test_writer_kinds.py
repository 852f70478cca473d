"""A new kind of writer is one file, as this one is, and one line in `WRITER_KINDS`."""

import dataclasses

import pytest
from endpoints import write_source

import crossvqa
from crossvqa import Candidate, InputError
from crossvqa.generation.candidates import THIN, build_record
from crossvqa.generation.settings import WRITER_KINDS, Generation
from crossvqa.generation.writers.policy import BaseWriter, Policy

CHUNK_SIZES = []


class EchoPolicy(Policy):
    """`echo:ANSWER` lets a question hold its answer, takes two images at a time, and keeps all."""

    usual_rules = ("misfit",)
    early_filter_names = (THIN, "misfit")
    chunk_size = 2

    def build_writer(self, model, networks, features):
        return EchoWriter(self.settings.writer.removeprefix("echo:"))

    def balance_split(self, records, style, is_foreign):
        return records


@dataclasses.dataclass
class EchoWriter(BaseWriter):
    answer: str

    @property
    def fingerprint(self):
        return self.answer

    def propose_pairs(self, images, style, screening):
        CHUNK_SIZES.append(len(images))
        for image in images:
            [first] = screening.propose([Candidate(image, "How many?", self.answer)])
            if first.rejected_by:
                screening.propose([Candidate(image, f"Which {self.answer}?", self.answer)])

    def try_style(self, images, style, filters):
        return [build_record(Candidate(images[0], "Why?", "so"), style.name, THIN)]


def test_a_new_kind_of_writer_has_its_own_policy(monkeypatch, tmp_path):
    monkeypatch.setitem(WRITER_KINDS, "echo", f"{__name__}:EchoPolicy")
    sources = {name: write_source(tmp_path / name, 5) for name in "ab"}
    bindings = ["Generation.include_images = False"]
    run = crossvqa.run(sources, tmp_path / "run", writer="echo:cat", gin_bindings=bindings)

    own, foreign = run["splits"]["i_a_qa_a"], run["splits"]["i_a_qa_b"]
    questions = [r["question"] for r in crossvqa.records(tmp_path / "run", split="i_a_qa_a")]
    assert run["writer"] == "echo:cat" and questions == ["Which cat?"] * 4
    assert own["rejected"]["misfit"] == 4 and "leaked" not in own["rejected"]
    assert (foreign["statistics"]["questions"], foreign["rejected"][THIN]) == (0, 1)
    assert CHUNK_SIZES == [2, 2] * 2


@pytest.mark.parametrize("writer", ["echo:cat", "chat", "trained"])
def test_only_a_kind_that_has_a_name_can_be_named(writer):
    with pytest.raises(InputError, match="is no writer"):
        Generation(writer=writer)
