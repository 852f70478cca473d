"""Why some of a source's own questions are not put to a model."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from crossvqa.data.example import Example

REASONS = {
    "train_part": "in the train part",
    "no_answer": "without an answer",
    "no_image": "naming no image",
    "missing_image": "whose image is missing",
    "unreadable_image": "whose image cannot be read",
    "unprepared_image": "whose image is missing or was not prepared",
    "trained_image": "about an image that was trained on",
    "not_sampled": "outside the sample of images",
}

# By source, how many questions each reason left out.
LeftOut = Mapping[str, Mapping[str, int]]


def sorted_out(
    examples: Iterable[Example], fault_of_image: Callable[[Example], str | None]
) -> tuple[list[Example], dict[str, int]]:
    """The questions that can be asked, and the counts of the others."""
    usable, counts = [], Counter[str]()
    for example in (example for example in examples if example.question):
        if example.part == "train":
            counts["train_part"] += 1
        elif not example.answers:
            counts["no_answer"] += 1
        elif fault := fault_of_image(example) if example.image_id else "no_image":
            counts[fault] += 1
        else:
            usable.append(example)
    return usable, dict(counts)


def spelled(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[key]:,} {text}" for key, text in REASONS.items() if key in counts)


def notes(left_out: LeftOut) -> Iterator[str]:
    """Nobody expects a training question to be asked, so those alone get no note."""
    for source, counts in left_out.items():
        if counts.keys() - {"train_part"}:
            yield f"Left out of the real questions of {source}: {spelled(counts)}."
