"""Parquet that Hugging Face's `datasets` loads with its images, and lmms-eval tasks for it."""

import inspect
import json
import sys
from collections.abc import Sequence

import pyarrow as pa
from pyarrow import parquet

from crossvqa.export import lmms_hooks
from crossvqa.export.contents import Contents, read_image
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path
from crossvqa.text.answers import normalize
from crossvqa.text.matching import comparable

FILE = "test.parquet"

_TEXTS = ("id", "image_id", "question", "image_source", "style", "prefix", "category")
_ROWS_PER_GROUP = 100
_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in _TEXTS),
        ("answers", pa.list_(pa.string())),
        ("image", pa.struct([("bytes", pa.binary()), ("path", pa.string())])),
    ],
    {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})},
)

LMMS_FILES = ("utils.py", "crossvqa_*.yaml")

_TASK = """\
task: crossvqa_{name}
dataset_path: parquet
dataset_kwargs:
  data_files:
    test: {name}/{file}
test_split: test
output_type: generate_until
doc_to_visual: !function utils.doc_to_visual
doc_to_text: !function utils.doc_to_text
doc_to_target: answers
process_results: !function utils.process_results
cluster_key: image_id
generation_kwargs:
  max_new_tokens: 16
  temperature: 0
  do_sample: false
lmms_eval_specific_kwargs:
  default:
    prompt: {prompt}
metric_list:
  - metric: accuracy
    aggregation: !function utils.aggregate
    higher_is_better: true
"""


def write_parquet(contents: Contents, folder: Path) -> None:
    """Writes a split as one Parquet file that holds its images."""
    schema = _SCHEMA.append(pa.field("rule", pa.string())) if contents.rule else _SCHEMA
    with parquet.ParquetWriter(str(folder / FILE), schema) as writer:
        for start in range(0, len(contents.pairs), _ROWS_PER_GROUP):
            pairs = contents.pairs[start : start + _ROWS_PER_GROUP]
            rows = [
                vars(pair) | {"image": {"bytes": read_image(pair)}, "rule": contents.rule}
                for pair in pairs
            ]
            writer.write_table(pa.Table.from_pylist(rows, schema))


def write_lmms_tasks(folder: Path, names: Sequence[str], prompt: str) -> None:
    """Writes a task for each split, and a group of them all. They run without crossvqa."""
    storage.write_text(folder / "utils.py", _inline_hooks())
    quoted = json.dumps(prompt, ensure_ascii=False)
    for name in names:
        task = _TASK.format(name=name, file=FILE, prompt=quoted)
        storage.write_text(folder / f"crossvqa_{name}.yaml", task)
    members = "".join(f"  - crossvqa_{name}\n" for name in names)
    storage.write_text(folder / "crossvqa_grid.yaml", f"group: crossvqa_grid\ntask:\n{members}")


def _inline_hooks() -> str:
    """Returns the source of `lmms_hooks`, with each module of ours in place of its import."""
    source = inspect.getsource(lmms_hooks)
    for function in (comparable, normalize):
        module = sys.modules[function.__module__]
        line = f"from {module.__name__} import {function.__name__}\n"
        source = source.replace(line, inspect.getsource(module))
    return source
