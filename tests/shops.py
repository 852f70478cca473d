"""Two small sources of drawn images, and predictions that fail where a test says."""

import json
import random

from PIL import Image

SIDES = ("on the left", "on the right", "behind it")
OTHERS = ("on the top", "at the bottom", "in the middle", "at the edge", "in the corner")
THINGS = "cup box book lamp shoe ball hat key".split()


def make_rows(folder, name, count=400, sideways=0.1):
    """Returns records with an image each, of which a share asks about left, right or behind."""
    draw, rows = random.Random(name), []
    (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image = Image.frombytes("RGB", (4, 4), draw.randbytes(48)).resize((32, 32))
        image.save(file := folder / name / f"{number}.png")
        where = draw.choice(SIDES if draw.random() < sideways else OTHERS)
        rows.append(
            {
                "id": f"{name}{number}",
                "image": str(file),
                "question": f"{draw.choice(['What is', 'What lies', 'Name what is'])} {where}?",
                "answer": draw.choice(THINGS),
                "camera": draw.choice("ABCDE"),
            }
        )
    return rows


def is_sideways(row):
    return any(side in row["question"] for side in SIDES)


def predict(rows, fails=lambda row: False, slips=0.1):
    """Returns replies by id. A tenth are wrong by chance, and are the same ones for every model."""
    return {
        row["id"]: "fish"
        if fails(row) or random.Random(row["id"]).random() < slips
        else row["answer"]
        for row in rows
    }


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    lines = [content] if isinstance(content, dict) else content
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return file


def write_sources(folder, **sources):
    """Returns the flags that name them."""
    return [f"--source={n}={write(folder / n / 'rows.jsonl', rows)}" for n, rows in sources.items()]
