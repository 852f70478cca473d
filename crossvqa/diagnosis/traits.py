"""What some questions have in common: words, a topic, a kind of answer, an image, or a column.

No model's answers enter a trait.
"""

import dataclasses
import itertools
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.cluster import hierarchy, vq

from crossvqa.diagnosis.meanings import Meanings
from crossvqa.diagnosis.question_set import Item
from crossvqa.diagnosis.samples import Sampler
from crossvqa.errors import join_words
from crossvqa.text.english import grammar
from crossvqa.text.english.categories import classify_references
from crossvqa.text.english.subjects import NARROW_SUBJECTS, SUBJECTS
from crossvqa.text.questions import split_units
from crossvqa.vision.flaws import FLAWS

WORDS, OPENING, TOPIC, SUBJECT, FLAW, COLUMN = "words opening topic subject flaw column".split()
_ANSWER, _LENGTH = "answer", "length"

_MIN_QUESTIONS = 4
# A measure is cut where so large a share of the foreign questions lies beyond.
_SHARES = np.r_[0.02:0.2:0.01, 0.2:0.61:0.025]
_CLUSTERS, _MAX_CLUSTERED, _MAX_WORDS = (6, 12, 24), 5000, 3000
_MAX_NAMED, _LIKELY_SUBJECTS = 4, 10
_ANSWERS = {
    "yes": ['"yes"', "yes or no"],
    "no": ['"no"', "yes or no"],
    "count": ["a number"],
    "color": ["a color"],
    "unanswerable": ['"unanswerable"'],
}
_FORMS = {
    WORDS: "questions with {}",
    OPENING: "questions that start with {}",
    TOPIC: "questions on the topic of {}",
    SUBJECT: "images that look like {}",
    FLAW: "images that are {} than the rest",
    _ANSWER: "questions whose answer is {}",
    _LENGTH: "questions of {} words",
}
# Such a column holds a model's replies or marks, which would explain its errors by restating them.
_OUTCOME = re.compile(
    r"(^|_)(preds?|predict\w*|(in)?correct\w*|wrong)(_|$)"
    r"|^(model_)?(score|hit|acc|accuracy|result|response|output|reply)$"
)
_DECIMAL_COMMA, _DATE = re.compile(r",(?!\d{3}\b)"), re.compile(r"\d{4}-\d\d-\d\d.*")
_MAX_LEVELS = 10
_NONE = np.empty(0, int)


@dataclasses.dataclass(frozen=True, eq=False)
class Trait:
    """Some of a list of questions.

    Attributes:
        family: The way in which it was found. Among many of a family, a few look bad by chance.
        labels: What it is called. A topic has none, and is named after its questions.
        rows: Its questions' places.
        of: Its column or flaw.
        known: The questions for which it was measured, if it was not for all.
    """

    kind: str
    family: str
    labels: Sequence[str]
    rows: Int[np.ndarray, " G"]
    of: str = ""
    known: Bool[np.ndarray, " N"] | None = None


def list_traits(
    items: Sequence[Item], is_foreign: Bool[np.ndarray, " N"], sampler: Sampler | None
) -> list[Trait]:
    """Returns the traits that several of the foreign questions have."""
    said = [split_units(item.query.question) for item in items]
    found = [*_read_text(items, said, is_foreign), *_read_columns(items, is_foreign)]
    if sampler:
        found += _read_images(items, is_foreign, sampler)
        if sampler.meanings:
            found += _find_topics(items, is_foreign, sampler.meanings)
            found += _find_like_words(said, sampler.meanings)
    return [trait for trait in found if is_foreign[trait.rows].sum() >= _MIN_QUESTIONS]


def name_traits(traits: Sequence[Trait], inside: Sequence[Item], others: Sequence[Item]) -> str:
    """Names the questions that have any of some traits. A topic needs those, and the `others`."""
    labels = defaultdict[tuple[str, str], list[str]](list)
    for trait in traits:
        key = trait.kind, trait.of if trait.kind == COLUMN else ""
        labels[key] += trait.labels
    names = []
    for (kind, column), own in labels.items():
        if kind == TOPIC:
            names.append(_FORMS[kind].format(join_words(_find_key_words(inside, others))))
            continue
        if kind == WORDS:
            counts = _count_words(inside)  # A phrase has no count, and comes first.
            own = sorted(own, key=lambda word: -counts.get(word[1:-1], len(inside) * (" " in word)))
        if len(own := list(dict.fromkeys(own))) > _MAX_NAMED + 1:
            own = [*own[:_MAX_NAMED], "other such words" if kind == WORDS else "a few others"]
        listed = join_words(own, "or")
        names.append(
            f'rows whose "{column}" is {listed}' if column else _FORMS[kind].format(listed)
        )
    return ", or ".join(names)


def _read_text(
    items: Sequence[Item], said: Sequence[Sequence[str]], is_foreign: np.ndarray
) -> Iterator[Trait]:
    words = (map(_singularize, own) for own in said)
    yield from _group(WORDS, "word", ({f'"{word}"' for word in own} for own in words))
    pairs = ({f'"{a} {b}"' for a, b in itertools.pairwise(own)} for own in said)
    yield from _group(WORDS, "phrase", pairs)
    openings = ({'"{}"'.format(" ".join(own[:n])) for n in (1, 2, 3)} for own in said)
    yield from _group(OPENING, OPENING, openings)
    kinds = (_ANSWERS.get(classify_references(i.answers), ()) if i.answers else () for i in items)
    yield from _group(_ANSWER, _ANSWER, kinds)
    lengths = np.array(list(map(len, said)), float)
    yield from _cut(Trait(_LENGTH, _LENGTH, (), _NONE), lengths, is_foreign, "{:g} or more".format)


def _read_columns(items: Sequence[Item], is_foreign: np.ndarray) -> Iterator[Trait]:
    for column in dict.fromkeys(name for item in items for name in item.columns or ()):
        if _OUTCOME.search(column):
            continue
        typed, spelt = ((item.columns or {}).get(column, "") for item in items), dict[str, str]()
        cells = [spelt.setdefault(cell.casefold(), cell) for cell in typed]
        for trait in _group(COLUMN, column, ([f'"{cell}"'] if cell else [] for cell in cells)):
            yield dataclasses.replace(trait, of=column)
        if len(levels := _sort_levels(set(cells) - {""})) > _MAX_LEVELS:
            yield from _cut_column(column, cells, levels, is_foreign)


def _sort_levels(levels: Collection[str]) -> list[str]:
    """Returns a column's values in order if they are dates or numbers, and otherwise none.

    >>> _sort_levels({"10,5", "9"}), _sort_levels({"1,200", "900"}), _sort_levels({"a", "1"})
    (['9', '10,5'], ['900', '1,200'], [])
    """
    if all(map(_DATE.fullmatch, levels)):
        return sorted(levels)
    comma = "." if any(map(_DECIMAL_COMMA.search, levels)) else ""
    try:
        return sorted(sorted(levels), key=lambda level: float(level.replace(",", comma)))
    except ValueError:
        return []


def _cut_column(
    column: str, cells: Sequence[str], levels: Sequence[str], is_foreign: np.ndarray
) -> Iterator[Trait]:
    rank = {level: place for place, level in enumerate(levels)}
    ranks, like = (
        np.array([rank.get(c, np.nan) for c in cells]),
        Trait(COLUMN, "", (), _NONE, column),
    )
    above, below = (dataclasses.replace(like, family=f"{column} {end}") for end in "><")
    yield from _cut(above, ranks, is_foreign, lambda at: f"at least {levels[int(at)]}")
    yield from _cut(below, -ranks, is_foreign, lambda at: f"at most {levels[-int(at)]}")


def _read_images(
    items: Sequence[Item], is_foreign: np.ndarray, sampler: Sampler
) -> Iterator[Trait]:
    rows = sampler.describe_sample(items)
    if not (known := np.array([row is not None for row in rows]))[is_foreign].any():
        return
    measured = np.array([row for row in rows if row is not None])
    like = Trait(FLAW, "", (), _NONE, known=None if known.all() else known)

    def spread(values: np.ndarray) -> Float[np.ndarray, " N"]:
        found = np.full(len(items), np.nan)
        found[known] = values
        return found

    for (name, flaw), measures in zip(FLAWS.items(), measured.T, strict=False):
        for sign in [flaw.direction] if flaw.direction else [-1, 1]:
            word = flaw.words[sign > 0]
            own = dataclasses.replace(like, family=word, labels=[word], of=name)
            yield from _cut(own, spread(sign * measures), is_foreign)
    meanings, like = sampler.meanings, dataclasses.replace(like, kind=SUBJECT, family=SUBJECT)
    if not meanings or (fits := meanings.rate_subjects(measured[:, len(FLAWS) :])) is None:
        return
    vectors = measured[:, len(FLAWS) :]
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    middle, usual = vectors.mean(axis=0), fits.mean(axis=0)
    best, places = (fits - usual).argmax(axis=1), np.cumsum(known) - 1
    # One image's subject is often mistaken, so like images are grouped first, and then named.
    seeds = (np.isin(np.take(NARROW_SUBJECTS, best), names) for names in SUBJECTS.values())
    centres = [vectors[own].mean(axis=0) for own in seeds if own.sum() >= _MIN_QUESTIONS]
    for centre in [*centres, *_cluster(vectors[is_foreign[known]])]:
        for trait in _cut(like, spread(vectors @ (centre - middle)), is_foreign):
            labels = _name_subject(fits[places[trait.rows]].mean(axis=0), usual)
            yield dataclasses.replace(trait, labels=labels)


def _name_subject(fits: Float[np.ndarray, " L"], usual: Float[np.ndarray, " L"]) -> list[str]:
    """Takes, of the subjects that fit some images best, those that best tell them from others."""
    likely = np.argsort(-fits)[:_LIKELY_SUBJECTS]
    names = [NARROW_SUBJECTS[place] for place in likely[np.argsort((usual - fits)[likely])][:2]]
    return [broad for broad, own in SUBJECTS.items() if set(names) <= set(own)] or names


def _find_topics(
    items: Sequence[Item], is_foreign: np.ndarray, meanings: Meanings
) -> Iterator[Trait]:
    """A topic is the questions that lie nearest to the centre of a cluster."""
    sources = itertools.groupby(items, key=lambda item: item.query.image_source)
    each = [meanings.embed([item.query.question for item in own]) for _, own in sources]
    if len(known := [own for own in each if own is not None]) < len(each):
        return
    vectors = np.concatenate(known)
    middle = vectors[is_foreign].mean(axis=0)
    for centre in _cluster(vectors[is_foreign]):
        nearness = vectors @ (centre - middle)
        yield from _cut(Trait(TOPIC, TOPIC, (), _NONE), nearness, is_foreign)


def _cluster(vectors: Float[np.ndarray, "N F"]) -> list[Float[np.ndarray, " F"]]:
    """Returns the centres of some broad clusters, and of narrower ones."""
    distinct, centres = np.unique(vectors[:_MAX_CLUSTERED], axis=0), []
    for count in (count for count in _CLUSTERS if len(distinct) >= _MIN_QUESTIONS * count):
        with warnings.catch_warnings(action="ignore"):  # A cluster may end up empty.
            centres += list(vq.kmeans2(distinct, count, 20, minit="points", seed=0)[0])
    return centres


def _find_like_words(said: Sequence[Sequence[str]], meanings: Meanings) -> Iterator[Trait]:
    """Yields, for each cluster of words of like meaning, the questions that have any of them."""
    rows = defaultdict(list)
    for place, own in enumerate(said):
        for word in dict.fromkeys(map(_singularize, own)):
            rows[word].append(place)
    words = [word for word in rows if word not in grammar.FUNCTION_WORDS]
    words = sorted(words, key=lambda word: (-len(rows[word]), word))[:_MAX_WORDS]
    if len(words) < _MIN_QUESTIONS or (vectors := meanings.embed(words)) is None:
        return
    clusters = [[word] for word in words]
    for first, second, *_ in hierarchy.linkage(vectors, "ward").astype(int):
        clusters.append(joined := clusters[first] + clusters[second])
        places = np.unique(np.concatenate([rows[word] for word in joined]))
        yield Trait(WORDS, "like words", [f'"{word}"' for word in joined], places)


def _group(kind: str, family: str, labels: Iterable[Iterable[str]]) -> Iterator[Trait]:
    """Takes each question's labels, and yields a trait for each label."""
    rows = defaultdict(list)
    for place, own in enumerate(labels):
        for label in own:
            rows[label].append(place)
    for label in sorted(rows):
        if len(rows[label]) >= _MIN_QUESTIONS:
            yield Trait(kind, family, [label], np.array(rows[label]))


def _cut(
    like: Trait,
    measures: Float[np.ndarray, " N"],
    is_foreign: np.ndarray,
    label: Callable[[float], str] | None = None,
) -> Iterator[Trait]:
    """Yields, for each of several limits, the questions whose measure is at least that."""
    if not len(own := measures[is_foreign & ~np.isnan(measures)]):
        return
    order = np.argsort(-measures)
    for limit in np.unique(np.quantile(own, 1 - _SHARES, method="higher")):
        if limit > own.min():
            labels = [label(limit)] if label else like.labels
            yield dataclasses.replace(like, labels=labels, rows=order[: np.sum(measures >= limit)])


def _singularize(word: str) -> str:
    return word if word in grammar.FUNCTION_WORDS else grammar.singularize(word)


def _count_words(items: Sequence[Item]) -> Counter[str]:
    """Counts the questions that have each word."""
    said = (split_units(item.query.question) for item in items)
    return Counter(word for own in said for word in set(map(_singularize, own)))


def _find_key_words(inside: Sequence[Item], others: Sequence[Item]) -> list[str]:
    """Returns the words that best tell some questions from the others."""
    ours, theirs = _count_words(inside), _count_words(others)

    def rate(word: str) -> tuple[bool, float, str]:
        ratio = ours[word] / len(inside) / ((theirs[word] + 1) / (len(others) + 1))
        return word in grammar.FUNCTION_WORDS, -ours[word] * np.log(ratio), word

    return [f'"{word}"' for word in sorted(ours, key=rate)[:_MAX_NAMED]] or ["no word"]
