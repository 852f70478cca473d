"""COCO captions: `captions_<part>.json`, with `images` and `annotations`."""

from collections.abc import Iterator

from crossvqa.data.example import Example, part_named
from crossvqa.data.listing import Listing
from crossvqa.errors import InputError, blame


def read_coco_captions(listing: Listing) -> Iterator[Example]:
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
                    part=part_named(file.name),
                )
