"""A reader of your own, which parts.gin binds.

Your readers get the first pick of a source's files. `Listing.take` hides a file from the others.
"""

from collections.abc import Iterator

import crossvqa


def read_lines(listing: crossvqa.Listing) -> Iterator[crossvqa.Example]:
    """Files named *.qa, with `image :: question :: answer` on each line."""
    for file in listing.files(r".*\.qa"):
        listing.take(file)
        for number, line in enumerate(file.read_text().splitlines(), 1):
            name, question, answer = line.split(" :: ")
            if not (image := listing.find_image(name, near=file)):
                raise crossvqa.InputError(f"{file}, line {number}: there is no image {name}")
            yield crossvqa.Example(
                f"{file.name}:{number}", listing.id_of(image), str(image), question, (answer,)
            )
