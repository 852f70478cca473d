"""Prints generated pairs drawn at random from a run, and can draw them beside their images."""

import argparse
import random
import textwrap

from PIL import Image, ImageDraw, ImageOps

import crossvqa
from crossvqa.data.image_files import read_image
from crossvqa.data.images import load_image

_COLUMNS, _SIDE, _CAPTION = 5, 300, 70


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run, or one of its splits")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sheet", help="a PNG file to draw them in")
    parser.add_argument("--source", help="only this source's images")
    arguments = parser.parse_args()
    every = crossvqa.records(arguments.run)
    records = [record for record in every if arguments.source in (None, record["image_source"])]
    sample = random.Random(arguments.seed).sample(records, min(arguments.count, len(records)))
    rows = -(-len(sample) // _COLUMNS)
    sheet = Image.new("RGB", (_COLUMNS * _SIDE, rows * (_SIDE + _CAPTION)), "white")
    for index, record in enumerate(sample):
        text = f"{index + 1}. {record['question']} -> {', '.join(record['answers'])}"
        print(f"{text}  [{record['image_source']} {record['image_id']}, {record['style']} style]")
        if arguments.sheet:
            x, y = index % _COLUMNS * _SIDE, index // _COLUMNS * (_SIDE + _CAPTION)
            image = load_image(read_image(record["image_path"]))
            sheet.paste(ImageOps.contain(image, (_SIDE - 6, _SIDE)), (x, y))
            ImageDraw.Draw(sheet).text(
                (x, y + _SIDE), textwrap.fill(text, 36), "black", font_size=16
            )
    if arguments.sheet:
        sheet.save(arguments.sheet)


if __name__ == "__main__":
    main()
