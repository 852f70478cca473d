"""What the splits are made of: CrossVQA's Tables 4 and 6, and Figures 5, 6, 8 and 11 to 13."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from crossvqa.data.splits import GeneratedPair, Split
from crossvqa.metrics.diversity import (
    measure_entropy,
    measure_inventiveness,
    measure_style_distance,
)
from crossvqa.report import charts
from crossvqa.report.section import Chart, Section, Table
from crossvqa.text.english import grammar
from crossvqa.text.english.question_forms import find_spatial_relations
from crossvqa.text.questions import split_words, take_first_words

_T = TypeVar("_T")
# By a split and a style, how far the split's questions are from the style's.
_Distances = Mapping[tuple[str, str], Mapping[str, Any]]

_MAX_STYLE_QUESTIONS = 10_000
_LONGEST = 20
_NUM_WORDS = 20
_RINGS = (
    "Read a question's beginning from the centre outwards. A wedge is as wide as its share of the "
    "generated questions, and a rare word leaves a gap."
)
_NO_CONTROLS = "With no controls, the generator is not told how to begin or what to answer."
_CAPTIONS = {
    "categories": "What the generated answers are. More bits mean a more even spread.",
    "lengths": f"How many words each split's questions have. The last step is {_LONGEST} or more.",
    "cloud_questions": 'The commonest words of the generated questions, less those like "the".',
    "cloud_answers": "The commonest answers in all the splits together.",
    "spatial": "Which words say where a thing is, among the generated questions that have one.",
    "diversity": "How many of a split's questions differ from each other, and how many of those "
    "the generator had not seen. Longer bars mean less repetition.",
    "divergence": "How far a split's words are from those of people's questions in each style. Its "
    "own style should be nearest. The floor is what people's own questions would score.",
}


def build_section(
    grid: Sequence[Split], styles: Mapping[str, Sequence[str]], uncontrolled: Mapping[str, Any]
) -> Section:
    """Returns the report's section on the splits.

    Args:
        styles: Each one's training questions.
        uncontrolled: The generator study's I2QA row, if it has one.
    """
    splits = {split.name: pairs for split in grid if (pairs := list(split.read_pairs()))}
    asked = {name: [pair.question for pair in pairs] for name, pairs in splits.items()}
    tables = [
        _tabulate_manifests(grid, "statistics", "The splits (the paper's Table 4)"),
        _tabulate_manifests(
            grid, "removed_percent", "The percentage of pairs that each filter removed"
        ),
    ]
    figures: list[Chart] = []
    if splits:
        figures += _draw_controls(splits, uncontrolled)
        figures += _draw_wording(splits)
        figures.append(_draw_diversity(asked, styles))
    if distances := _measure_distances(asked, styles):
        tables.append(_tabulate_distances(distances))
        figures.append(_draw_distances(splits, distances))
    about = "The split i_X_qa_Y has the images of source X, and questions that read like Y's."
    return Section("splits", "The splits", tables, figures, findings=[about])


def _explain(name: str, title: str) -> Chart:
    return Chart(name, title, _CAPTIONS[name])


def _tabulate_manifests(grid: Sequence[Split], key: str, title: str) -> Table:
    names = list(grid[0].manifest[key])
    rows = [[split.name, *map(split.manifest[key].get, names)] for split in grid]
    headers = [name.replace("_", " ").replace("percent", "%") for name in names]
    return Table(key, title, ["split", *headers], rows)


def _draw_controls(
    splits: Mapping[str, Sequence[GeneratedPair]], uncontrolled: Mapping[str, Any]
) -> Iterator[Chart]:
    categories = {}
    for style in dict.fromkeys(pairs[0].style for pairs in splits.values()):
        own = [pair for pairs in splits.values() for pair in pairs if pair.style == style]
        categories[f"{style} style"] = Counter(pair.category for pair in own)
        chart = Chart(f"openings_{style}", f"The first three words, in the {style} style", _RINGS)
        yield charts.draw_sunburst(chart, Counter(take_first_words(p.question) for p in own))
    title, caption = "Answer categories", _CAPTIONS["categories"]
    if uncontrolled.get("categories"):
        caption += f" {_NO_CONTROLS}"
        categories["no controls"] = Counter(uncontrolled["categories"])
        about = "The first three words, from a generator with no controls"
        yield charts.draw_sunburst(
            Chart("openings", about, f"{_RINGS} {_NO_CONTROLS}"), uncontrolled["openings"]
        )
    series = {
        f"{n} ({measure_entropy(c.elements()):.1f} bits)": _to_percent(c)
        for n, c in categories.items()
    }
    yield charts.draw_bars(Chart("categories", title, caption), series, "% of answers")


def _draw_wording(splits: Mapping[str, Sequence[GeneratedPair]]) -> Iterator[Chart]:
    said = {name: [split_words(pair.question) for pair in pairs] for name, pairs in splits.items()}
    lengths = {}
    for name, questions in said.items():
        found = _to_percent(Counter(min(len(question), _LONGEST) for question in questions))
        lengths[name] = {length: found.get(length, 0) for length in range(1, max(found) + 2)}
    yield charts.draw_lines(
        _explain("lengths", "Question lengths"), lengths, "words", "% of questions"
    )
    questions = [question for own in said.values() for question in own]
    counted = {
        "questions": Counter(
            w[:30] for q in questions for w in q if w not in grammar.FUNCTION_WORDS
        ),
        "answers": Counter(
            pair.answers[0][:30].lower() for pairs in splits.values() for pair in pairs
        ),
    }
    for name, counts in counted.items():
        if counts:
            commonest = {f"{len(counts):,} distinct": dict(counts.most_common(_NUM_WORDS))}
            yield charts.draw_bars(
                _explain(f"cloud_{name}", f"The words of the {name}"), commonest, "uses"
            )
    relations = Counter(found for q in questions for found in find_spatial_relations(q))
    series = {f"{relations.total():,} uses in {len(questions):,} questions": _to_percent(relations)}
    if relations:
        yield charts.draw_bars(_explain("spatial", "Spatial relations"), series, "% of uses")


def _draw_diversity(
    asked: Mapping[str, Sequence[str]], styles: Mapping[str, Iterable[str]]
) -> Chart:
    trained = {tuple(split_words(text)) for texts in styles.values() for text in texts}
    said = {name: [tuple(split_words(text)) for text in texts] for name, texts in asked.items()}
    series: dict[str, dict[str, float | None]] = {
        "distinct": {name: 100 * len(set(own)) / len(own) for name, own in said.items()},
        "of those, unseen in training": {
            n: measure_inventiveness(own, trained) for n, own in said.items()
        },
    }
    return charts.draw_bars(
        _explain("diversity", "Diversity and novelty"), series, "% of questions"
    )


def _to_percent(counts: Counter[_T]) -> dict[_T, float]:
    return {key: 100 * count / counts.total() for key, count in counts.most_common()}


def _measure_distances(
    asked: Mapping[str, Sequence[str]], styles: Mapping[str, Sequence[str]]
) -> _Distances:
    samples = {
        name: random.Random(0).sample(texts, min(len(texts), _MAX_STYLE_QUESTIONS))
        for name, texts in styles.items()
        if texts
    }
    return {(n, s): measure_style_distance(asked[n], samples[s]) for n in asked for s in samples}


def _tabulate_distances(distances: _Distances) -> Table:
    rows = [[*key, *found.values()] for key, found in distances.items()]
    headers = ["split", "style", "unigrams", "floor", "bigrams", "floor"]
    title = "Jensen-Shannon divergence from each style, in bits (the paper's Table 6)"
    return Table("divergence", title, headers, rows, digits=3)


def _draw_distances(splits: Mapping[str, Sequence[GeneratedPair]], distances: _Distances) -> Chart:
    series: dict[str, dict[str, Any]] = {}
    for (name, style), found in distances.items():
        series.setdefault(f"from {style}", {})[name] = found["unigram_divergence"]
    series["floor of its own style"] = {
        name: distances.get((name, pairs[0].style), {}).get("unigram_floor")
        for name, pairs in splits.items()
    }
    return charts.draw_bars(_explain("divergence", "Style divergence"), series, "bits, over words")
