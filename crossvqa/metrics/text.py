"""All the measures of generated text, in one table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from crossvqa.data.example import Example
from crossvqa.metrics import diversity, java, overlap
from crossvqa.text import questions
from crossvqa.text.answers import ranked
from crossvqa.text.categories import categorize

_RELEVANCE = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider", "spice")


class Text(NamedTuple):
    """A question or a caption, its image's id, and any answers, normalised and ranked."""

    image: str
    text: str
    answers: Sequence[str] = ()

    @classmethod
    def of(cls, example: Example) -> "Text":
        return cls(example.image_id, example.question or example.caption, ranked(example.answers))

    @classmethod
    def written(cls, image: str, output: str) -> "Text":
        """Reads a generator's output, however malformed."""
        question, _, answers = output.partition(questions.SEP)
        return cls(image, question, ranked(answers.split(questions.DSEP)))


def measure(
    generated: Sequence[Text],
    references: Sequence[Text],
    trained: Sequence[Text] = (),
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
    figures = _relevance(compared, [by_image[text.image] for text in compared])
    true = [one for image in {text.image for text in compared} for one in by_image[image]]
    for name, items in (("question", _wordings), ("answer", _answers)):
        ours = items(generated)
        figures[f"{name}_strength"] = diversity.strength(ours, items(true)) if ours else None
        figures[f"{name}_inventiveness"] = diversity.inventiveness(ours, items(trained))
        figures[f"distinct_{name}s"] = len(ours)
    categories = [categorize(text.answers[0]) for text in generated if text.answers]
    figures["category_entropy"] = diversity.entropy(categories) if categories else None
    style = [text.text for text in trained or references]
    figures |= diversity.style_distance([text.text for text in generated], style)
    return {"texts": len(generated), "with_references": len(compared), **figures}


def _relevance(generated: Sequence[Text], references: Sequence[Sequence[Text]]) -> dict[str, Any]:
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
    joined = list(map(" ".join, ours)), [list(map(" ".join, texts)) for texts in theirs]
    for name, metric in (("meteor", java.meteor), ("spice", java.spice)):
        try:
            figures[name] = metric(*joined)
        except java.UnavailableError as error:
            figures["missing"][name] = str(error)
    return figures


def _wordings(texts: Iterable[Text]) -> set[str]:
    return {" ".join(questions.words(text.text)) for text in texts} - {""}


def _answers(texts: Iterable[Text]) -> set[str]:
    return {answer for text in texts for answer in text.answers}
