"""Divides a drop as the paper does, with the grid's splits that change one side at a time."""

import itertools

from crossvqa.data.splits import name_split
from crossvqa.diagnosis.division import Division, Gap, Result, Way
from crossvqa.diagnosis.question_set import MIN_IMAGES, count_images
from crossvqa.diagnosis.scores import is_answerable
from crossvqa.errors import list_some
from crossvqa.metrics.intervals import excludes_zero
from crossvqa.metrics.shift import attribute_drop


class Generated(Way):
    """Takes the two shifts on the splits' answerable pairs, which may miss some of the gap."""

    name = "generated"
    rank = 30
    gloss = "uses the splits"
    subject = "the generated splits"
    uses_grid = True

    def divide(self, gap: Gap) -> Division | None:
        scores, asked = gap.scores, gap.scores.question_set
        if not asked.kept:
            return None
        if asked.is_reworded:
            return Division(obstacle="reworded splits count what is asked towards the images")
        splits = asked.unfiltered if gap.is_corrected else asked.kept
        grid, small = scores.measure_answerable(gap.is_corrected), []
        for source, style in itertools.product([gap.home, gap.foreign], repeat=2):
            answerable = list(filter(is_answerable, splits.get((source, style), ())))
            images = count_images(scores.select_answered(answerable))
            if (source, style) not in grid or images < MIN_IMAGES:
                small.append(name_split(source, style))
        if small:
            obstacle = f"there are under {MIN_IMAGES} images in {list_some(small, 4)}"
            return Division(obstacle=obstacle)
        found = attribute_drop(grid, gap.home)["by_source"][gap.foreign]
        return Division(found["image"], found["language"])

    def explain(self, result: Result, source: str) -> str:
        real = result["real"][source]
        preferred = next(iter(real["divisions"].values()))
        said = f"The generated splits divide the drop on {source}, since {preferred['obstacle']}."
        if excludes_zero(real["parts"]["unexplained"]):
            said += " They do not reproduce the real drop."
        return said

    def advise(self, result: Result, source: str) -> str | None:
        return "have `crossvqa run` write such questions"
