"""An lmms-eval task for each split's Parquet file, and a group of them all."""

import inspect
import json
from collections.abc import Sequence

from crossvqa.export import lmms_hooks, parquet
from crossvqa.runtime import storage
from crossvqa.runtime.paths import Path
from crossvqa.text import answers, matching

FILES = ("utils.py", "crossvqa_*.yaml")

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
_IMPORTS = {matching: "comparable", answers: "normalize"}


def write_tasks(folder: Path, names: Sequence[str], prompt: str) -> None:
    """The tasks run where crossvqa is not installed."""
    hooks = inspect.getsource(lmms_hooks)
    for module, name in _IMPORTS.items():
        hooks = hooks.replace(f"from {module.__name__} import {name}\n", inspect.getsource(module))
    storage.write_text(folder / "utils.py", hooks)
    quoted = json.dumps(prompt, ensure_ascii=False)
    for name in names:
        task = _TASK.format(name=name, file=parquet.FILE, prompt=quoted)
        storage.write_text(folder / f"crossvqa_{name}.yaml", task)
    members = "".join(f"  - crossvqa_{name}\n" for name in names)
    storage.write_text(folder / "crossvqa_grid.yaml", f"group: crossvqa_grid\ntask:\n{members}")
