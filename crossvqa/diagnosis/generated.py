"""Divides a drop as the paper does, with the grid's splits that change one side at a time."""

from crossvqa.data.splits import name_split
from crossvqa.diagnosis.division import MIN_IMAGES, Division, Gap, count_images
from crossvqa.diagnosis.scores import is_answerable
from crossvqa.errors import list_some
from crossvqa.metrics.shift import attribute_drop


def divide_by_splits(gap: Gap, is_corrected: bool) -> Division:
    """Returns the two shifts on the splits' answerable pairs, which may miss some of the gap.

    Args:
        is_corrected: Whether to correct the accuracies by the review.
    """
    scores, both = gap.scores, (gap.home, gap.foreign)
    if scores.question_set.is_reworded:
        return Division(obstacle="reworded splits count what is asked towards the images")
    splits = scores.question_set.unfiltered if is_corrected else scores.question_set.kept
    grid, small = scores.answerable(is_corrected), []
    for cell in ((source, style) for source in both for style in both):
        answered = scores.answered(list(filter(is_answerable, splits.get(cell, ()))))
        if cell not in grid or count_images(answered) < MIN_IMAGES:
            small.append(name_split(*cell))
    if small:
        return Division(obstacle=f"there are under {MIN_IMAGES} images in {list_some(small, 4)}")
    found = attribute_drop(grid, gap.home)["by_source"][gap.foreign]
    return Division(found["image"], found["language"])
