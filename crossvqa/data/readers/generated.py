"""Generated splits. They are test data wherever they are found."""

import fnmatch
from collections.abc import Iterable, Iterator

from crossvqa.data import splits
from crossvqa.data.example import Example
from crossvqa.data.listing import Listing
from crossvqa.data.splits import Split


def read_generated(listing: Listing) -> Iterator[Example]:
    folders = {file.parent for file in listing.files(r"split\.json")}
    folders = {folder for folder in folders if (folder / splits.RECORDS).exists()}
    for file in listing.files(".*") if folders else ():
        if file.parent in folders and any(fnmatch.fnmatch(file.name, f) for f in splits.FILES):
            listing.take(file)
    for split in map(Split, sorted(folders)):
        if split.is_validated and split.folder.with_name(splits.VERSION) in folders:
            listing.pass_over(split.folder, "the validated part of a split that is read whole")
        else:
            yield from examples_of([split])


def examples_of(found: Iterable[Split]) -> Iterator[Example]:
    return (split.with_own_image(pair).as_example() for split in found for pair in split.pairs())
