"""Tables go in from memory, and a result shows itself."""

import copy
import json
import pickle
from pathlib import Path

import datasets
import nbformat
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from nbclient import NotebookClient
from PIL import Image
from shops import is_sideways, make_rows, predict, write

import crossvqa

NO_DOWNLOAD = """from crossvqa.diagnosis import samples
from crossvqa.vision.blobs import Blobs
samples.choose_network = Blobs"""


def with_images(rows, convert):
    return [row | {"image": convert(row["image"])} for row in rows]


FORMS = {
    "records": list,
    "frame": pd.DataFrame,
    "frame by id": lambda rows: pd.DataFrame(rows).set_index("id").convert_dtypes(),
    "frame with features": lambda rows: pd.DataFrame(rows).assign(features="none"),
    "arrow": pa.Table.from_pylist,
    "two halves": lambda rows: [pd.DataFrame(rows[:9]), rows[9:]],
    "relative paths": lambda rows: with_images(rows, lambda at: Path(*Path(at).parts[-2:])),
    "pillow": lambda rows: pd.DataFrame(with_images(rows, Image.open)),
    "arrays": lambda rows: with_images(rows, lambda at: np.array(Image.open(at))),
    "dataset": lambda rows: (
        datasets.Dataset.from_list(rows)
        .cast_column("image", datasets.Image())
        .class_encode_column("answer")
    ),
    "datasets by part": lambda rows: datasets.DatasetDict(test=datasets.Dataset.from_list(rows)),
}


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shops")
    rows = {name: make_rows(folder, name, 20) for name in ("home", "shop")}
    return folder, rows, predict(rows["home"] + rows["shop"], is_sideways, slips=0.3)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_table_in_memory_gives_what_its_file_does(shops, form, cache, monkeypatch):
    folder, rows, said = shops
    monkeypatch.chdir(folder)
    files = {name: write(folder / name / "rows.jsonl", own) for name, own in rows.items()}
    expected = crossvqa.diagnose(sources=files, predictions=write(folder / "p.json", said))
    table = pd.DataFrame({"id": said.keys(), "prediction": said.values()})
    result = crossvqa.diagnose(sources={n: form(own) for n, own in rows.items()}, predictions=table)
    pairs = ({r["id"]: (r["score"], r["camera"]) for r in one.rows} for one in (result, expected))
    assert next(pairs) == next(pairs) and len(result.rows) == 40


def test_one_frame_may_hold_questions_and_predictions_with_no_id(shops, cache):
    _, rows, said = shops
    frame = (
        pd.DataFrame(rows["home"]).assign(prediction=lambda f: f["id"].map(said)).drop(columns="id")
    )
    frame.loc[0, "prediction"] = None
    expected = 100 * (frame["prediction"] == frame["answer"]).mean()
    result = crossvqa.diagnose(sources={"home": frame}, predictions=frame)
    assert result["real"]["home"]["accuracy"]["value"] == pytest.approx(expected)
    assert crossvqa.score(frame, frame)["accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("table", "error"),
    [
        (pd.DataFrame(), "home: the table has no rows"),
        ([{"question": "Why?", "answer": "no"}, 3], "home, row 2: must be a dict"),
        (
            [{"question": "Why?", "answer": "no"}, {"answer": "no"}],
            "home-.*line 2: the question is",
        ),
        ({"question": ["Why?"]}, "no dict"),
    ],
)
def test_a_bad_table_is_named(table, error, cache):
    with pytest.raises(crossvqa.InputError, match=error):
        crossvqa.diagnose(sources={"home": table}, predictions={"a": "b"})


def test_a_result_is_short_to_show_and_still_a_dict(shops, cache):
    _, rows, said = shops
    result = crossvqa.diagnose(sources=rows, predictions=said, name="m")
    assert repr(result).startswith("The accuracy of m is") and len(repr(result)) < 1000
    for same in (
        json.loads(json.dumps(result)),
        copy.deepcopy(result),
        pickle.loads(pickle.dumps(result)),
    ):
        assert same == result
    result["name"] = "<script>"
    assert "&lt;script&gt;" in result._repr_html_()


def test_the_notebook_runs(cache):
    notebook = nbformat.read(Path(__file__).parents[2] / "docs/notebook.ipynb", 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(NO_DOWNLOAD))
    NotebookClient(notebook, timeout=300).execute()
    outputs = [one for cell in notebook.cells for one in cell.get("outputs", ())]
    result, _, table, gate = (one["data"] for one in outputs if "data" in one)
    assert "<img" in result["text/html"] and "on the left?" in result["text/plain"]
    assert "<table" in table["text/html"] and "clearly worse than toy" in gate["text/plain"]
