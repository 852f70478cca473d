"""Parquet that Hugging Face's `datasets` loads with its images."""

import json

import pyarrow as pa
from pyarrow import parquet

from crossvqa.export.contents import Contents, image_of
from crossvqa.runtime.paths import Path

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


def write_parquet(contents: Contents, folder: Path) -> None:
    schema = _SCHEMA.append(pa.field("rule", pa.string())) if contents.rule else _SCHEMA
    with parquet.ParquetWriter(str(folder / FILE), schema) as writer:
        for start in range(0, len(contents.pairs), _ROWS_PER_GROUP):
            pairs = contents.pairs[start : start + _ROWS_PER_GROUP]
            rows = [
                vars(pair) | {"image": {"bytes": image_of(pair)}, "rule": contents.rule}
                for pair in pairs
            ]
            writer.write_table(pa.Table.from_pylist(rows, schema))
