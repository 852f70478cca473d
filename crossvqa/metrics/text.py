"""All the measures of generated text, in one table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from crossvqa.data.example import Example
from crossvqa.metrics import diversity, overlap
from crossvqa.text import questions
from crossvqa.text.answers import rank_answers
from crossvqa.text.english.categories import categorize

_RELEVANCE = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider", "spice")


class ImageText(NamedTuple):
    """A question or a caption, its image's id, and any answers, normalised and ranked."""

    image: str
    text: str
    answers: Sequence[str] = ()

    @classmethod
    def of(cls, example: Example) -> "ImageText":
        return cls(
            example.image_id, example.question or example.caption, rank_answers(example.answers)
        )

    @classmethod
    def from_output(cls, image: str, output: str) -> "ImageText":
        """Reads a generator's output, however malformed."""
        question, _, answers = output.partition(questions.SEP)
        return cls(image, question, rank_answers(answers.split(questions.DSEP)))


def measure(
    generated: Sequence[ImageText],
    references: Sequence[ImageText],
    trained: Sequence[ImageText] = (),
    categorize: Callable[[str], str] = categorize,
) -> dict[str, Any]:
    """Returns each figure or None, and under `missing` why CIDEr or a Java program gave none.

    Args:
        references: People's texts. A generated one is compared with all those on its image.
        trained: The training text, for inventiveness and for the style.
    """
    by_image = defaultdict(list)
    for reference in references:
        by_image[reference.image].append(reference)
    compared = [text for text in generated if text.image in by_image]
    figures = _measure_relevance(compared, [by_image[text.image] for text in compared])
    true = [one for image in {text.image for text in compared} for one in by_image[image]]
    for name, collect in (("question", _collect_wordings), ("answer", _collect_answers)):
        ours = collect(generated)
        figures[f"{name}_strength"] = (
            diversity.measure_strength(ours, collect(true)) if ours else None
        )
        figures[f"{name}_inventiveness"] = diversity.measure_inventiveness(ours, collect(trained))
        figures[f"distinct_{name}s"] = len(ours)
    categories = [categorize(text.answers[0]) for text in generated if text.answers]
    figures["category_entropy"] = diversity.measure_entropy(categories) if categories else None
    style = [text.text for text in trained or references]
    figures |= diversity.measure_style_distance([text.text for text in generated], style)
    return {"texts": len(generated), "with_references": len(compared), **figures}


def _measure_relevance(
    generated: Sequence[ImageText], references: Sequence[Sequence[ImageText]]
) -> dict[str, Any]:
    figures: dict[str, Any] = {**dict.fromkeys((*_RELEVANCE, "oracle_cider")), "missing": {}}
    if not generated:
        return figures
    ours = [overlap.tokenize(text.text) for text in generated]
    theirs = [[overlap.tokenize(text.text) for text in texts] for texts in references]
    figures |= zip(_RELEVANCE, overlap.bleu(ours, theirs), strict=False)
    figures["rouge_l"] = fmean(map(overlap.rouge_l, ours, theirs))
    if len({text.image for text in generated}) > 1:
        ciders = overlap.cider(ours, theirs)
        figures |= {"cider": fmean(map(fmean, ciders)), "oracle_cider": fmean(map(max, ciders))}
    else:
        reason = "it weighs words by how few images have them, so it needs two images or more"
        figures["missing"] |= {"cider": reason, "oracle_cider": reason}
    candidates = [" ".join(words) for words in ours]
    truths = [list(map(" ".join, texts)) for texts in theirs]
    for name, metric in (("meteor", overlap.meteor), ("spice", overlap.spice)):
        try:
            figures[name] = metric(candidates, truths)
        except overlap.UnavailableError as error:
            figures["missing"][name] = str(error)
    return figures


def _collect_wordings(texts: Iterable[ImageText]) -> set[str]:
    return {" ".join(questions.split_words(text.text)) for text in texts} - {""}


def _collect_answers(texts: Iterable[ImageText]) -> set[str]:
    return {answer for text in texts for answer in text.answers}
