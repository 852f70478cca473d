"""Each image's key in a store. A file is read for it once, and again only if it changes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from crossvqa.data import bottom_up
from crossvqa.data.image_files import file_of, map_images
from crossvqa.data.images import image_key, load_image
from crossvqa.preparation.inputs import Source
from crossvqa.runtime import formats, hosts, paths, storage
from crossvqa.runtime.paths import Path, Stamps

_IMAGES_A_TURN = 4096

_Keys = tuple[dict[str, str], dict[str, str]]


def decoded_key(content: bytes) -> str:
    """For an image that no featurizer will try to read."""
    load_image(content, at_least=1)
    return image_key(content)


def image_keys(
    source: Source,
    files: Mapping[str, Any],
    key_of: Callable[[bytes], str] = image_key,
    folder: Path | None = None,
) -> _Keys:
    """From ids and their files, each image's key, and why files cannot be read.

    Args:
        folder: Keeps the keys for the next call.
    """
    if source.feature_files:
        return {i: storage.fingerprint(source.name, bottom_up.tsv_id(i)) for i in files}, {}
    keys: dict[str, str] = {}
    skipped: dict[str, str] = {}
    locations = list(files.values())
    turns = [locations[i : i + _IMAGES_A_TURN] for i in range(0, len(files), _IMAGES_A_TURN)]
    work = _remembering(key_of, folder) if folder else lambda turn: map_images(key_of, turn)
    for found, problems in hosts.spread(work, turns):
        keys |= found
        skipped |= problems
    return {i: keys[file] for i, file in files.items() if file in keys}, skipped


def _remembering(key_of: Callable[[bytes], str], folder: Path) -> Callable[[Sequence[str]], _Keys]:
    """A key is filed under its image's location and its file's stamp. Each turn adds one file."""
    kind = formats.VERSION, key_of.__name__  # A format may key an image differently.
    stamp, files = Stamps(), paths.list_matching(folder, "*.json")
    parts = paths.for_each_file(folder, storage.read_manifest, files)
    known = {name: key for part in parts for name, key in part.get("keys", {}).items()}

    def work(turn: Sequence[str]) -> _Keys:
        names = {
            location: storage.digest(ascii([kind, location, stamped]).encode())
            for location in turn
            if (stamped := stamp(file_of(location)))
        }
        keys = {location: known[name] for location, name in names.items() if name in known}
        found, problems = map_images(key_of, [one for one in turn if one not in keys])
        if new := {name: found[location] for location, name in names.items() if location in found}:
            storage.write_manifest(folder / f"{storage.fingerprint(list(new))}.json", keys=new)
        return keys | found, problems

    return work
