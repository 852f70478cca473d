"""A split's dataset card."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from crossvqa.data.splits import Split
from crossvqa.export.contents import Contents
from crossvqa.metrics.intervals import format_interval
from crossvqa.runtime import paths

_CARD = """\
---
pretty_name: {name}
task_categories:
- visual-question-answering
annotations_creators:
- machine-generated
---

# {name}

A test split of {questions:,} questions about {images:,} images, written by crossvqa. Compare a
model's accuracy here with that on its sister splits, which change only the images or the style.

## Sources

The images are held-out ones of `{image_source}`, and keep that source's licence. The questions
and answers are generated, in the style of `{style}`.{originals}

## Generator

{writer}

## Filters

{filters}

{filter_model}

## Review

{review}

## Scoring

A prediction is right if it equals an answer after VQA's normalisation. Questions about one image
are not independent, so resample images for an interval.
"""
_SECTION = """\
## {name}

{questions:,} questions about {images:,} held-out images of `{image_source}`, in the style of
`{style}`.{originals}

- **Written by:** {writer}
- **Filters:** {filter_names}. [Its own card]({name}/README.md) says how much each removed.
- **Checked by a model:** {filter_model}
- **Checked by people:** {review}
"""


def card(contents: Contents, split: Split, writer: str, review: Mapping[str, Any]) -> str:
    """
    Args:
        writer: A sentence on what wrote the pairs.
        review: The split's part of the review's tables.
    """
    return _CARD.format(**_facts(contents, split, writer, review))


def section(contents: Contents, split: Split, writer: str, review: Mapping[str, Any]) -> str:
    """The same in short, for the card of a whole export."""
    return _SECTION.format(**_facts(contents, split, writer, review))


def _facts(
    contents: Contents, split: Split, writer: str, review: Mapping[str, Any]
) -> dict[str, Any]:
    manifest = split.manifest
    removed = [[f"`{name}`", share] for name, share in manifest["removed_percent"].items()]
    return {
        "filter_names": ", ".join(name for name, _ in removed) or "none",
        "name": contents.name,
        "questions": len(contents.pairs),
        "images": len({pair.image_id for pair in contents.pairs}),
        "image_source": manifest["image_source"],
        "style": manifest["style"],
        "filters": tabulate(removed, ["Filter", "Removed % of what reached it"], "github", ".1f"),
        "filter_model": _filter_model(split, len(contents.pairs)),
        "review": _review(split, review),
        "writer": writer,
        "originals": _originals(contents),
    }


def _originals(contents: Contents) -> str:
    sources = [pair.original_id.partition("/")[0] for pair in contents.pairs if pair.original_id]
    names = ", ".join(f"`{name}`" for name in dict.fromkeys(sources))
    text = f"\n{len(sources):,} come from people's questions in {names}, and keep their licence."
    return text if sources else ""


def _filter_model(split: Split, count: int) -> str:
    if "check" in split.manifest:
        checker = paths.hide_folders(split.chat_models["checker"])
        return f"`{checker}` checked the answers, so do not test that model or its family on them."
    if not (model := paths.hide_folders(split.manifest["filter_model"])):
        return "No model checked the answers against the images."
    if count > split.manifest["statistics"]["questions"] or split.is_validated:
        return f"This export also has pairs that the filter model, `{model}`, disagreed with."
    return f"Only pairs that `{model}` agreed with are here, so do not test that model on them."


def _review(split: Split, review: Mapping[str, Any]) -> str:
    if not review["reviewed"]:
        return "No person has checked these pairs, so it is not known how right they are."
    found = (
        f"People reviewed {review['reviewed']:,} of the generated questions. They found "
        f"{format_interval(review['question_relevance'])} percent relevant, and "
        f"{format_interval(review['answer_correctness'])} percent of those answers right."
    )
    if split.is_validated:
        return f"{found} This is the validated version: only what they confirmed or corrected."
    return f"{found} This is the raw version, without their corrections."
