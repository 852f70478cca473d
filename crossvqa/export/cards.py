"""Dataset cards: one for each split, and one of a whole export for the Hugging Face Hub."""

import json
import logging
import re
from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from crossvqa.data.splits import Split
from crossvqa.export import parquet
from crossvqa.export.contents import Contents
from crossvqa.metrics.intervals import format_interval
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path

_SPLIT_CARD = """\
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

_FILE, _BESIDE = "README.md", "README.crossvqa.md"

_LICENCE = re.compile(r"^licen[sc]e\w*:.*\n(?:[ -].*\n)*", re.M)
_UNFILLED = "license: unknown # Fill this in. The images keep their sources' licences.\n"
_HUB_CARD = """\
---
pretty_name: Test splits by crossvqa
{licence}task_categories:
- visual-question-answering
annotations_creators:
- machine-generated
configs:
{configs}---

# Test splits that shift the images or the questions

Each config `i_SOURCE_qa_STYLE` has one source's images, with generated questions in one source's
style. Two configs that share a name differ only in the other.

```python
datasets.load_dataset(PATH, "{first}", split="test")
```

A row has an `id`, an `image` with its `image_id`, a `question` and its `answers`. Questions about
one image are not independent, so resample images for an interval.

## Licence

The images keep their sources' licences, which may forbid sharing them. Whoever publishes these
splits checks that, and fills in `license` above.

{sections}"""

_log = logging.getLogger(__name__)


def format_card(contents: Contents, split: Split, writer: str, review: Mapping[str, Any]) -> str:
    """Returns a split's dataset card.

    Args:
        writer: A sentence on what wrote the pairs.
        review: The split's part of the review's tables.
    """
    return _SPLIT_CARD.format(**_collect_facts(contents, split, writer, review))


def format_section(contents: Contents, split: Split, writer: str, review: Mapping[str, Any]) -> str:
    """Returns a split's card in short, for the card of a whole export."""
    return _SECTION.format(**_collect_facts(contents, split, writer, review))


def write_hub_card(folder: Path, sections: Mapping[str, str], earlier: str | None) -> str | None:
    """Writes the card of a whole Parquet export, and returns the fingerprint of our text in it.

    It keeps the licence that the user filled in. A card that they changed otherwise stays whole.

    Args:
        sections: By split, how its pairs were made and checked.
        earlier: What this returned for the last export into the folder.
    """
    file = folder / _FILE
    present = paths.read_bytes(file).decode(errors="replace") if file.exists() else ""
    text = _HUB_CARD.format(
        licence="".join(_LICENCE.findall(present)) or _UNFILLED,
        configs="".join(map(_format_config, sections)),
        first=next(iter(sections)),
        sections="\n".join(sections.values()),
    )
    if present and _fingerprint_card(present) not in (earlier, _fingerprint_card(text)):
        _log.warning("%s has your own text, so it stays. The new card is %s", file, _BESIDE)
        storage.write_text(folder / _BESIDE, text)
        return earlier
    storage.write_text(file, text)
    return _fingerprint_card(text)


def _collect_facts(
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
        "filter_model": _describe_filter_model(split, len(contents.pairs)),
        "review": _describe_review(split, review),
        "writer": writer,
        "originals": _describe_originals(contents),
    }


def _describe_originals(contents: Contents) -> str:
    sources = [pair.original_id.partition("/")[0] for pair in contents.pairs if pair.original_id]
    names = ", ".join(f"`{name}`" for name in dict.fromkeys(sources))
    text = f"\n{len(sources):,} come from people's questions in {names}, and keep their licence."
    return text if sources else ""


def _describe_filter_model(split: Split, count: int) -> str:
    if "check" in split.manifest:
        checker = paths.hide_folders(split.chat_models["checker"])
        return f"`{checker}` checked the answers, so do not test that model or its family on them."
    if not (model := paths.hide_folders(split.manifest["filter_model"])):
        return "No model checked the answers against the images."
    if count > split.manifest["statistics"]["questions"] or split.is_validated:
        return f"This export also has pairs that the filter model, `{model}`, disagreed with."
    return f"Only pairs that `{model}` agreed with are here, so do not test that model on them."


def _describe_review(split: Split, review: Mapping[str, Any]) -> str:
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


def _fingerprint_card(card: str) -> str:
    return storage.fingerprint(_LICENCE.sub("", card).split())


def _format_config(name: str) -> str:
    path = json.dumps(f"{name}/{parquet.FILE}")
    return f"- config_name: {name}\n  data_files:\n  - split: test\n    path: {path}\n"
