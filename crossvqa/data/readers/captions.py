"""Captioned images, in COCO's layout or as img2dataset writes them.

- COCO's are `captions_<part>.json`, with `images` and `annotations`.
- img2dataset's are `<key>.jpg` and `<key>.txt`, in tars or not.
"""

import logging
import re
import tarfile
from collections.abc import Iterator
from pathlib import PurePosixPath

from crossvqa.data import image_files
from crossvqa.data.example import MAX_TEXT_LENGTH, Example, parse_part
from crossvqa.data.listing import IMAGE_SUFFIXES, Listing
from crossvqa.errors import InputError, blame
from crossvqa.runtime import hosts, paths, storage
from crossvqa.runtime.paths import Path

# Of millions of images, the usual fifth would be a waste.
_VAL_SHARE = 0.001
# A tar with no caption among its first members is some other archive.
_MEMBERS_TO_FIRST_CAPTION = 16
# An image's key, its location and its caption.
_Sample = tuple[str, str, str]

_log = logging.getLogger(__name__)


def read_coco_captions(listing: Listing) -> Iterator[Example]:
    """Yields the captions of files in COCO's layout."""
    for file in listing.files(r".*captions.*\.json" if listing.is_folder else r".*\.json"):
        content = listing.json(file)
        if not isinstance(content, dict) or not {"images", "annotations"} <= content.keys():
            continue
        listing.take(file)
        with blame(f"{file}, images"):
            names = {image["id"]: image["file_name"] for image in content["images"]}
        for number, record in enumerate(content["annotations"], 1):
            with blame(f"{file}, annotation {number}"):
                if record["image_id"] not in names:
                    raise InputError(f"image {record['image_id']} is not among `images`")
                image = listing.find_image(names[record["image_id"]], file)
                yield Example(
                    id=f"caption-{record['id']}",
                    image_id=listing.id_of(image) if image else record["image_id"],
                    image_path=str(image) if image else None,
                    caption=" ".join(record["caption"].split()),
                    part=parse_part(file.name),
                )


def read_img2dataset(listing: Listing) -> Iterator[Example]:
    """Yields the captions of img2dataset's shards. An image in a tar stays there."""
    archives = listing.files(r".*\.tar")
    for archive, (samples, fault) in zip(
        archives, hosts.spread(_index_archive, archives), strict=True
    ):
        if fault:
            _log.warning("%s: %s; kept the %d images before that", archive, fault, len(samples))
        if samples:
            listing.take(archive)
        shard = listing.id_of(archive).removesuffix(".tar")
        yield from _make_examples(
            archive, [(f"{shard}/{key}", at, text) for key, at, text in samples]
        )
    shards = [f.with_name(f.name.partition("_")[0]) for f in listing.files(r"\d+_stats\.json")]
    own = {*shards, *(archive.with_suffix("") for archive in archives)}
    for file in listing.files(r"\d+(_stats\.json|\.json|\.parquet)") if own else ():
        if own & {file.parent, file.with_name(re.sub(r"\D.*", "", file.name))}:
            listing.take(file)  # Its record of the download.
    for shard_folder, samples in zip(shards, hosts.spread(_read_folder, shards), strict=True):
        named = [(listing.id_of(Path(file)), file, caption) for _, file, caption in samples]
        yield from _make_examples(shard_folder, named)


def _make_examples(shard: Path, samples: list[_Sample]) -> Iterator[Example]:
    """Nobody can mend a download, so an odd caption is passed over and stops nothing."""
    usable = [sample for sample in samples if 0 < len(sample[2].strip()) <= MAX_TEXT_LENGTH]
    if odd := len(samples) - len(usable):
        _log.warning("%s: passed over %d blank or overlong captions", shard, odd)
    part = parse_part(shard.name)
    for image_id, location, caption in usable:
        hashed = "val" if storage.hash_to_fraction(image_id) < _VAL_SHARE else "train"
        text = " ".join(caption.split())
        yield Example(f"caption-{image_id}", image_id, location, caption=text, part=part or hashed)


def _index_archive(archive: Path) -> tuple[list[_Sample], str | None]:
    """Returns the samples, and what cut the reading short."""
    images: dict[str, str] = {}
    captions: dict[str, str] = {}
    fault, size = None, archive.stat().length
    try:
        with paths.open_bytes(archive) as file, tarfile.open(fileobj=file, mode="r:") as members:
            for number, member in enumerate(members):
                name = PurePosixPath(member.name)
                key = str(name.parent / name.stem)
                is_whole = member.offset_data + member.size <= size
                if not captions and number > _MEMBERS_TO_FIRST_CAPTION:
                    break
                if is_whole and name.suffix.lower() in IMAGE_SUFFIXES:
                    images[key] = image_files.locate_in_archive(
                        archive, member.offset_data, member.size
                    )
                elif name.suffix == ".txt" and (text := members.extractfile(member)):
                    captions[key] = text.read().decode(errors="replace")
    except tarfile.TarError as error:
        fault = f"cut off or damaged ({error})"
    return [(key, at, captions[key]) for key, at in images.items() if key in captions], fault


def _read_folder(folder: Path) -> list[_Sample]:
    def read(image: Path) -> _Sample:
        caption = paths.read_bytes(image.with_suffix(".txt")).decode(errors="replace")
        return image.stem, str(image), caption

    files = set(paths.list_matching(folder))
    images = (f for f in files if f.suffix in IMAGE_SUFFIXES and f.with_suffix(".txt") in files)
    return paths.for_each_file(folder, read, sorted(images))
