"""The card of a whole Parquet export, which the Hugging Face Hub and `datasets` read."""

import json
import logging
import re
from collections.abc import Mapping

from crossvqa.export import parquet
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import Path

CARD, BESIDE = "README.md", "README.crossvqa.md"

_LICENCE = re.compile(r"^licen[sc]e\w*:.*\n(?:[ -].*\n)*", re.M)
_UNFILLED = "license: unknown # Fill this in. The images keep their sources' licences.\n"
_CARD = """\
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


def write_card(folder: Path, sections: Mapping[str, str], earlier: str | None) -> str | None:
    """Keeps the licence that the user filled in. A card that they changed otherwise stays whole.

    Args:
        sections: By split, how its pairs were made and checked.
        earlier: What this returned for the last export into the folder.
    """
    file = folder / CARD
    present = paths.read_bytes(file).decode(errors="replace") if file.exists() else ""
    text = _CARD.format(
        licence="".join(_LICENCE.findall(present)) or _UNFILLED,
        configs="".join(map(_config, sections)),
        first=next(iter(sections)),
        sections="\n".join(sections.values()),
    )
    if present and _without_licence(present) not in (earlier, _without_licence(text)):
        _log.warning("%s has your own text, so it stays. The new card is %s", file, BESIDE)
        storage.write_text(folder / BESIDE, text)
        return earlier
    storage.write_text(file, text)
    return _without_licence(text)


def _without_licence(card: str) -> str:
    return storage.fingerprint(_LICENCE.sub("", card).split())


def _config(name: str) -> str:
    path = json.dumps(f"{name}/{parquet.FILE}")
    return f"- config_name: {name}\n  data_files:\n  - split: test\n    path: {path}\n"
