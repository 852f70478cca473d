"""Writes `<commit>/surface.json`: all that a release offers to programs.

Run it in that release's checkout: `python record_surface.py FOLDER`.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import sys
from pathlib import Path

# What the docs name in prose, and what the files that they give as examples import.
DOCUMENTED = """
builders:CrossvqaVizwiz builders:CrossvqaVqa2 data.example:Example data.example:part_named
data.listing:Listing data.listing:blame data.listing:picture_id data.store:PictureFeatures
errors:InputError hosts:on_lead models.layers:Dense models.layers:Embed models.layers:PictureEmbed
models.layers:dropout models.model:Batch models.model:DataInfo models.model:Mean
models.model:ModelConfig models.recurrent:RecurrentConfig text.vocabulary:Vocabulary
vision.featurizer:Featurizer cli.main:main
""".split()


def arguments(function):
    """Each one's name, kind, and default if that is plain data."""
    plain = (str, int, float, bool, type(None))
    return [
        [p.name, p.kind.name, repr(p.default) if isinstance(p.default, plain) else "?"]
        if p.default is not p.empty
        else [p.name, p.kind.name, "required"]
        for p in inspect.signature(function).parameters.values()
    ]


def flags():
    from crossvqa.cli.main import _parser

    [commands] = (action.choices for action in _parser()._actions if action.dest == "command")
    return {
        f"{name} {flag}": [repr(action.default), action.nargs, action.required]
        for name, parser in commands.items()
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
    }


def routes():
    from crossvqa.review.server import application

    found = application(None, None).routes
    return sorted(f"{m} {r.path}" for r in found for m in getattr(r, "methods", ["GET"]))


def _gin_names():
    texts = [f.read_text() for glob in ("gin/*/*.gin", "docs/*.md") for f in Path().glob(glob)]
    for text in texts:
        for package, module in re.findall(r"^from (crossvqa\S*) import (\w+)$", text, re.M):
            for name in re.findall(rf"\b{module}\.([A-Z]\w+)", text):
                yield f"{package}.{module}:{name}"


def main(folder):
    names = {*_gin_names(), *(f"crossvqa.{name}" for name in DOCUMENTED)}
    for package in ("crossvqa", "crossvqa.tasks"):
        names |= {f"{package}:{name}" for name in importlib.import_module(package).__all__}
    names |= {"crossvqa:Asker.ask", "crossvqa.data.listing:Listing.find_picture"}
    names |= {f"crossvqa.data.listing:Listing.{n}" for n in ("files", "take", "pictures", "id_of")}
    found = {name: pkgutil.resolve_name(name) for name in sorted(names)}
    constructed = ("crossvqa:Asker", "crossvqa.tasks:PictureFeatureConverter")
    import seqio

    surface = {
        "names": {
            name: arguments(value)
            if inspect.isfunction(value) or dataclasses.is_dataclass(value) or name in constructed
            else None
            for name, value in found.items()
        },
        "gin_names": sorted({*_gin_names(), "crossvqa.models.recurrent:RecurrentConfig"}),
        "gin_files": {str(f.relative_to("gin")): f.read_text() for f in Path().glob("gin/*/*.gin")},
        "tasks": sorted([*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()]),
        "flags": flags(),
        "routes": routes(),
    }
    parts = (
        ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(part.items())).join(
            ["{\n", "\n }"]
        )
        if isinstance(part, dict)
        else json.dumps(part)
        for part in surface.values()
    )
    body = ",\n".join(f' "{key}": {part}' for key, part in zip(surface, parts, strict=True))
    Path(folder, "surface.json").write_text(f"{{\n{body}\n}}\n")


if __name__ == "__main__":
    main(sys.argv[1])
