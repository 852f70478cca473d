"""TFDS datasets: our generated splits, and any other that has an image feature."""

import fnmatch
import functools
import itertools
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from crossvqa.data import image_files, splits
from crossvqa.data.example import Example, parse_part
from crossvqa.data.listing import Listing, make_image_id
from crossvqa.data.splits import Split
from crossvqa.data.tables.json_files import read_json
from crossvqa.errors import InputError, blame, list_some
from crossvqa.runtime import hosts, libraries, paths
from crossvqa.runtime.paths import Path

_SHARD = r".*-([^-]+)\.(tfrecord|array_record|riegeli|parquet)-\d+-of-\d+"
_NAME_FEATURES = ("image_id", "image/filename", "file_name", "image/id")
# A record is its length, the length's checksum, its bytes and their checksum.
_HEADER, _FOOTER = struct.Struct("<QI"), 4


def read_tfds(listing: Listing) -> Iterator[Example]:
    """Yields each dataset's images, with their questions or captions if it has them."""
    shards = [f for f in listing.files(_SHARD) if _is_dataset(f.parent)]
    if others := [shard.name for shard in shards if ".tfrecord-" not in shard.name]:
        raise InputError(f"{list_some(others, 1)}: prepare the dataset with --file_format=tfrecord")
    for file in (*shards, *listing.files(r"dataset_info\.json|features\.json|.*\.labels\.txt")):
        listing.take(file)
    for shard, records in zip(shards, hosts.spread(_index_shard, shards), strict=True):
        for number, fields in records:
            with blame(f"{shard}, record {number}"):
                yield Example(answers=tuple(fields.pop("answers", ())), **fields)


def read_generated(listing: Listing) -> Iterator[Example]:
    """Yields the pairs of generated splits. They are test data wherever they are found."""
    folders = {file.parent for file in listing.files(r"split\.json")}
    folders = {folder for folder in folders if (folder / splits.RECORDS).exists()}
    if not folders:
        return
    for file in listing.files(".*"):
        if file.parent in folders and any(fnmatch.fnmatch(file.name, f) for f in splits.FILES):
            listing.take(file)
    for split in map(Split, sorted(folders)):
        if split.is_validated and split.folder.with_name(splits.VERSION) in folders:
            listing.pass_over(split.folder, "the validated part of a split that is read whole")
        else:
            yield from read_splits([split])


def read_splits(found: Iterable[Split]) -> Iterator[Example]:
    """Yields the splits' pairs, each with the copy of its image that the split holds."""
    return (
        split.with_own_image(pair).as_example() for split in found for pair in split.read_pairs()
    )


def find_tfds_paths(name: str) -> list[Path]:
    """Returns the folder of `NAME` in TFDS's data folder, or the shards of `NAME@SPLIT`."""
    tfds = _load_tfds()
    name, _, split = name.partition("@")
    try:
        folder = paths.as_path(tfds.builder(name, version="experimental_latest").data_dir)
    except Exception as error:  # TFDS raises many types, and lists every dataset that it has.
        raise InputError(f"tfds:{name}: {str(error).splitlines()[0]}") from error
    if not (folder / "dataset_info.json").exists():
        raise InputError(f"tfds:{name}: not prepared in {folder}; run `tfds build {name}`")
    if not split:
        return [folder]
    if not (shards := paths.list_matching(folder, f"*-{split}.*-of-*")):
        raise InputError(f"{folder}: has no split {split!r}")
    return shards


def _is_dataset(folder: Path) -> bool:
    return (folder / "features.json").exists()


def _index_shard(shard: Path) -> list[tuple[int, dict[str, Any]]]:
    """Returns the fields of a shard's examples. Their images stay where they are."""
    image = _find_image_feature(shard.parent)
    import tensorflow as tf  # That has set its environment.

    parse = tf.train.Example.FromString
    part = parse_part(re.sub(_SHARD, r"\1", shard.name))
    examples = []
    number = 0
    for number, (offset, record) in enumerate(_read_records(shard), 1):
        try:
            features = parse(record).features.feature
            values = {name: _get_values(feature) for name, feature in features.items()}
            [content] = values.pop(image)
        except Exception as error:  # protobuf's error has no common base with the others.
            raise InputError(f"{shard}, record {number}: damaged, or has no {image}") from error
        names = [_decode_texts(values, name)[0] for name in _NAME_FEATURES if values.get(name)]
        image_id = make_image_id(names[0]) if names else f"{shard.name}/{number}"
        location = image_files.locate_in_archive(
            shard, offset + record.index(content), len(content)
        )
        fields = {"id": image_id, "image_id": image_id, "image_path": location, "part": part}
        with blame(f"{shard}, record {number}"):
            texts = list(_extract_texts(image_id, values)) or [{}]
        examples += [(number, fields | text) for text in texts]
    if number < (count := _read_stated_length(shard)):
        raise InputError(f"{shard}: has {number:,} of its {count:,} records, so it is cut off")
    return examples


def _read_stated_length(shard: Path) -> int:
    if not (file := shard.with_name("dataset_info.json")).exists():
        return 0
    *_, split, place, _, _ = re.split(r"-|\.tfrecord-", shard.name)
    about = read_json(file)
    with blame(file):
        lengths = {one["name"]: one.get("shardLengths", []) for one in about.get("splits", ())}
        return sum(map(int, lengths.get(split, [])[int(place) :][:1]))


def _extract_texts(image_id: str, values: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """Reads our builders' `questions`, COCO's `captions`, or one `question` a record."""
    texts = functools.partial(_decode_texts, values)
    answers = iter(texts("questions/answers/ragged_flat_values"))
    counts = values.get("questions/answers/ragged_row_lengths_0", [])
    asked = (texts(f"questions/{name}") for name in ("id", "question", "answer_type"))
    for name, question, kind, count in zip(*asked, counts, strict=True):
        given = list(itertools.islice(answers, count))
        yield {"id": name, "question": question, "answers": given, "answer_type": kind or None}
    for name, caption in zip(texts("captions/id"), texts("captions/text"), strict=True):
        yield {"id": f"caption-{name}", "caption": " ".join(caption.split())}
    for question in texts("question"):
        [name, *_] = texts("question_id") or texts("id") or [image_id]
        yield {"id": name, "question": question, "answers": texts("answers") or texts("answer")}


def _read_records(shard: Path) -> Iterator[tuple[int, bytes]]:
    """Yields each record with its offset, which TensorFlow's reader does not tell."""
    size = shard.stat().length
    with paths.open_bytes(shard) as file:
        while header := file.read(_HEADER.size):
            length, _ = _HEADER.unpack(header.ljust(_HEADER.size))
            if file.tell() + length + _FOOTER > size:
                raise InputError(f"{shard}: cut off or damaged at byte {file.tell()}")
            yield file.tell(), file.read(length + _FOOTER)[:length]


def _get_values(feature: Any) -> list[Any]:
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def _decode_texts(values: Mapping[str, list[Any]], name: str) -> list[str]:
    return [v.decode() if isinstance(v, bytes) else str(v) for v in values.get(name, ())]


def _find_image_feature(folder: Path) -> str:
    kinds = _load_tfds().features
    with blame(folder / "features.json"):
        features = kinds.FeatureConnector.from_config(str(folder))
        images = sorted(name for name, kind in features.items() if isinstance(kind, kinds.Image))
    if "image" not in images and len(images) != 1:
        raise InputError(
            f"{folder}: needs one image feature, and has {list_some(images) or 'none'}"
        )
    return "image" if "image" in images else images[0]


def _load_tfds() -> Any:
    libraries.load_tensorflow()
    import tensorflow_datasets

    return tensorflow_datasets
