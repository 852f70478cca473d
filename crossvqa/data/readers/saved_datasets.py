"""The folders that `save_to_disk` of Hugging Face's `datasets` writes. Their files are tables."""

from crossvqa.data.example import part_named
from crossvqa.data.listing import Listing
from crossvqa.errors import InputError, blame
from crossvqa.runtime.paths import Path


def parts_of_files(listing: Listing) -> dict[Path, str | None]:
    """Checks that each dataset is whole, and hides what is not its data.

    Returns:
        For a dataset that is the whole source, the part that its folder names, by file.
    """
    parts: dict[Path, str | None] = {}
    arrows = listing.files(r".*\.arrow")
    for file in listing.files(r"state\.json") if arrows else ():
        if not (isinstance(state := listing.json(file), dict) and "_data_files" in state):
            continue
        with blame(file):
            own = [file.parent / shard["filename"] for shard in state["_data_files"]]
            if absent := [shard.name for shard in own if shard not in arrows]:
                raise InputError(f"its {absent[0]} is missing; copy the folder again")
        for other in (f for f in arrows if f.parent == file.parent and f not in own):
            listing.pass_over(other, "state.json does not list it")
        listing.take(file)
        if file.parent == listing.root:
            parts |= dict.fromkeys(own, part_named(file.parent.name))
    for file in listing.files(r"dataset_(dict|infos?)\.json"):
        listing.take(file)
    return parts
