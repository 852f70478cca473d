"""What the report's terms mean, for the reader who meets them in a chart or a table."""

from collections.abc import Iterable

_TERMS = {
    # The drops.
    "real drop": "accuracy at home minus accuracy on this source, each on people's own questions",
    "generated drop": "accuracy at home minus accuracy on this source, on generated questions",
    "the images": "what changing only the images costs",
    "the images' flaws": "what the blur, exposure and such of the source's images cost",
    "the questions": "what changing only what is asked, its wording and its answers costs",
    "both together": "what images and questions cost, where the two cannot be told apart",
    "unanswerable": "what the source's share of unanswerable questions costs",
    "unexplained": "the part of the real drop that the generated questions miss",
    "evidence": "reweighted compares like with like, altered asks again about altered images, and "
    "generated uses the splits",
    "held fixed": "the side that stayed the same while the other changed",
    "overlap": "how alike the images are, from 0 for told apart with ease to 1 for not at all",
    "flaw's cost": "the points lost when the home's images get this flaw, after those above it",
    "total": "the whole drop on generated questions",
    "interaction": "what both shifts together cost beyond each alone",
    # A model's tables.
    "failed": "questions that could not be put to the model, for which the intervals allow",
    "overlong": "answers that are too long to match a short one",
    "judged_right": "answers that only the judge model found right",
    "retained %": "the share of the pairs that the filter model kept",
    "unfiltered": "accuracy with the pairs that the filter model rejected",
    "question_only": "accuracy of a model that never sees the image",
    "by": "whether the slice shares its first two words or its kind of answer",
    "rest": "accuracy on the split's other questions",
    "cost": "the points that the split would gain if the slice did as well as the rest",
    # The splits.
    "split": "i_X_qa_Y has the images of source X, with questions in the style of source Y",
    "unigrams": "how far the single words are from the style's, where 0 is not at all",
    "bigrams": "the same for pairs of words",
    "floor": "what as many of the style's own questions score",
    "unfinished": "it was cut off",
    "malformed": "it lacked a question or an answer",
    "repeated": "it had been asked of this image",
    "misfit": "its answer was of the wrong kind",
    "leaked": "its question held its answer",
    "ungrounded": "it asked about a thing that was not seen",
    "unsupported": "the image did not confirm its answer",
    "disagreed": "the filter model answered otherwise",
    "off style": "it read more like another style",
    "unsuited": "it made no sense for the image",
    "thin": "the style had too little to ask about these images",
    "doubted": "the checker was not sure enough of its answer",
    "unbalanced": "yes, no or 0 would have been too common",
    "overused": "its wording would have been too common",
    "calibrated on": "the source whose answered questions showed how far to trust the checker",
    "fitted %": "the share of right answers among the questions that set the threshold",
    # Reviews and studies.
    "validated": "relevant questions whose true answer is known",
    "Fleiss' kappa": "agreement beyond chance, from 0 for none to 1 for full",
    "Spearman": "how alike the two rank the models and sources, where 1 is wholly",
    "from sampling alone": "the error to expect from so few questions, were the two the same",
    "Φ trained on": "the questions that trained the network which joins image and question",
    "f trained on": "the questions that trained the classifier on top of it",
    "B1": "BLEU-1",
    "B4": "BLEU-4",
    "M": "METEOR",
    "R": "ROUGE-L",
    "S": "SPICE",
    "C": "CIDEr",
    "QS": "distinct generated questions, in percent of people's",
    "QI": "the percentage of them that training did not have",
    "AS": "as QS, for answers",
    "AI": "as QI, for answers",
    "OC": "CIDEr against the best reference alone",
}
# The tables head their columns with the keys of a result.
_KEYS = {
    "image": "the images",
    "language": "the questions",
    "both": "both together",
    "answerability": "unanswerable",
}


def explained(labels: Iterable[str]) -> dict[str, str]:
    """Those of the labels that need it."""
    return {label: _TERMS[term] for label in labels if (term := _KEYS.get(label, label)) in _TERMS}
