"""Writes the manual's reference pages from the flags, the docstrings and the gin files."""

import argparse
import ast
import importlib
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, is_typeddict

from crossvqa.cli.main import COMMANDS, build_parser
from crossvqa.commands import result_types

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs" / "reference"
GIN_NAMES = """
config.recipe:Recipe config.recipe:Preparation generation.settings:Generation
training.steps:Training training.mesh:Partitioning text.vocabulary:VocabularySizes
vision.owlvit:OwlVit vision.vlm_tower:VlmTower vision.smolvlm:SmolVlm vision.blobs:Blobs
models.generator:GeneratorConfig models.tagger:TaggerConfig models.classifier:ClassifierConfig
models.vlm:VlmGeneratorConfig models.vlm:VlmAnswererConfig models.recurrent:RecurrentConfig
models.vqa_transformer:TransformerConfig studies.polarity:Polarity
studies.adaptation_rows:Adaptation scenes.sources:Scenes
""".split()

_NOTICE = "<!-- Written by `make reference`. Change the code, not this page. -->"
_SHARED_GROUPS = ("gin", "several hosts", "reading tables", "writing the pairs")
_LINE_LENGTH = 96
# These classes have further members, which are not public.
_PUBLIC = {"Style": "prefixes", "Listing": "files|take|images|id_of|find_image"}


def pages() -> dict[str, str]:
    made = {"commands.md": _commands(), "api.md": _api(), "keys.md": _keys(), "gin.md": _gin()}
    return {name: "\n\n".join([_NOTICE, *filter(None, text)]) + "\n" for name, text in made.items()}


def _commands() -> Iterator[str]:
    [action] = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    commands, shared = action.choices, {}
    yield "# Commands and flags"
    yield (
        "Results go to stdout, and progress to stderr. Bad input gives a message and exit status "
        "2. `crossvqa COMMAND --help` prints the same flags."
    )
    for job, own in COMMANDS.items():
        rows = (f"| [`{name}`](#{name}) | {text} |" for name, (_, text) in own.items())
        yield "\n".join([f"| {job} | |", "|---|---|", *rows])
    for name, command in commands.items():
        groups = {g.title: g for g in command._action_groups if g.title in _SHARED_GROUPS}
        common = [flag for group in groups.values() for flag in group._group_actions]
        shared |= groups
        yield from (f"## {name}", command.description)
        in_order = (flag for group in command._action_groups for flag in group._group_actions)
        yield _flags([flag for flag in in_order if flag not in common])
        if links := [f"[{title}](#flags-for-{title.replace(' ', '-')})" for title in groups]:
            yield f"It also takes the flags for: {', '.join(links)}."
    for title, group in shared.items():
        yield from (f"## Flags for {title}", group.description, _flags(group._group_actions))


def _flags(actions: list[argparse.Action]) -> str:
    rows = ["| Flag | Meaning |", "|---|---|"]
    for action in (one for one in actions if one.dest != "help"):
        value = action.metavar or "/".join(action.choices or ()) or action.dest.upper()
        value = {0: "", "+": f"{value} ..."}.get(action.nargs, value)
        names = ", ".join(action.option_strings)
        required = " (required)" if action.required and names else ""
        meaning = (action.help % vars(action)).replace("|", "\\|")
        rows.append(f"| `{f'{names} {value}'.strip()}`{required} | {meaning} |")
    return "\n".join(rows)


def _api() -> Iterator[str]:
    yield "# The Python API"
    yield (
        "Each [command](commands.md) is also a function, which returns [a dict](keys.md) and "
        "raises `InputError` for bad input. The classes are for [your own parts](../extending.md)."
    )
    for package in map(importlib.import_module, ("crossvqa", "crossvqa.tasks")):
        found = {name: getattr(package, name) for name in package.__all__}
        found = {name: value for name, value in found.items() if not is_typeddict(value)}
        yield f"## {package.__name__}"
        names = sorted(found, key=lambda name: (name[0].isupper(), name))
        yield ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
        for name in names:
            yield from (f"### {name}", *_described(found[name]))


def _keys() -> Iterator[str]:
    yield "# The keys of results"
    yield (
        "`--json` prints what [the command's function](api.md) returns, with null for None. "
        "Accuracies and drops are in points. A study's keys are under [`study`](api.md#study)."
    )
    kinds = {name: kind for name, kind in vars(result_types).items() if is_typeddict(kind)}
    starts = "Diagnosis DryRun Score Inspection Record RunSummary Review Plan TextScores".split()
    yield "Start at " + ", ".join(f"[`{name}`](#{name.lower()})" for name in starts) + "."
    for name, kind in kinds.items():
        node = _definition(kind)
        yield from (f"## {name}", *_described(kind))
        used = {one.id: None for one in ast.walk(node) if isinstance(one, ast.Name)}
        if bases := [base for base in map(ast.unparse, node.bases) if base in kinds]:
            yield f"It also has the keys of [`{bases[0]}`](#{bases[0].lower()})."
        if inner := [f"[`{n}`](#{n.lower()})" for n in used if n in kinds and n not in bases]:
            yield f"See {', '.join(inner)}."


def _gin() -> Iterator[str]:
    yield "# Gin files and names"
    yield "## Files"
    yield "A macro in bold is required. [Training](../training.md) says how the files are used."
    rows = ["| File | Is | Macros |", "|---|---|---|"]
    for file in sorted((ROOT / "gin").glob("*/[!_]*.gin")):
        about = re.match(r"(?:# .*\n)+", file.read_text())[0].replace("# ", "").split()
        macros = _read_macros(file).items()
        named = (f"**`{n}`**" if value == "%gin.REQUIRED" else f"`{n}`" for n, value in macros)
        rows.append(
            f"| `{file.parent.name}/{file.name}` | {' '.join(about)} | {', '.join(named)} |"
        )
    yield "\n".join(rows)
    yield (
        "Set any field below as in `--gin.Generation.max_images=100`. A gin file first imports "
        "the class's module. A recipe or a model file changes many of these defaults, and a "
        "run's `config.gin` shows the values that it used."
    )
    for path in GIN_NAMES:
        module, name = path.split(":")
        yield from (f"## {name}", f"In `crossvqa.{module}`.")
        yield from _described(pkgutil.resolve_name(f"crossvqa.{path}"), with_methods=False)


def _read_macros(file: Path) -> dict[str, str]:
    """Returns the values that a gin file and those that it includes give."""
    macros = {}
    for included, name, value in re.findall(
        r"(?m)^(?:include '(.*)'|([A-Z_]+) = (.*))", file.read_text()
    ):
        macros |= _read_macros(ROOT / "gin" / included) if included else {name: value}
    return macros


def _described(value: Any, with_methods: bool = True) -> Iterator[str]:
    node = _definition(value)
    if isinstance(node, ast.FunctionDef):
        yield from (f"```python\n{_signature(node)}\n```", _markdown(ast.get_docstring(node)))
        return
    ours = [_definition(c) for c in value.__mro__[::-1] if c.__module__.startswith("crossvqa")]
    fields = {
        ast.unparse(one.target): _field(one)
        for kind in ours
        for one in kind.body
        if isinstance(one, ast.AnnAssign) and not re.search("ClassVar|KW_ONLY", ast.unparse(one))
    }
    if fields:
        yield "```python\n{}\n```".format("\n".join(fields.values()))
    yield from (_markdown(ast.get_docstring(kind)) for kind in ours[::-1])
    public = _PUBLIC.get(node.name, r"[a-z]\w*|__init__|__call__")
    for method in node.body if with_methods else ():
        if isinstance(method, ast.FunctionDef) and re.fullmatch(public, method.name):
            yield f"```python\n{_signature(method, f'{node.name}.')}\n```"
            yield _markdown(ast.get_docstring(method))


def _definition(value: Any) -> Any:
    module = ast.parse(inspect.getsource(importlib.import_module(value.__module__)))
    return next(node for node in module.body if getattr(node, "name", None) == value.__name__)


def _field(field: ast.AnnAssign) -> str:
    options = {one.arg: ast.unparse(one.value) for one in getattr(field.value, "keywords", ())}
    factory = options.get("default_factory")
    default = f"{factory}()" if factory else options.get("default")
    name = f"{ast.unparse(field.target)}: {ast.unparse(field.annotation)}"
    return f"{name} = {default}" if default else name if options else ast.unparse(field)


def _signature(function: ast.FunctionDef, owner: str = "") -> str:
    given = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(function.args)).replace("=", " = ")
    name, result = owner + function.name, f" -> {ast.unparse(function.returns)}"
    result = result.replace("result_types.", "")
    if any(ast.unparse(one).endswith("property") for one in function.decorator_list):
        return name + result
    if len(line := f"{name}({given}){result}") <= _LINE_LENGTH:
        return line
    return f"{name}(\n    " + re.sub(r", (?=\w+: |\*)", ",\n    ", given) + f",\n){result}"


def _markdown(docstring: str | None) -> str:
    """From Google's style, with links to the manual's pages."""

    def section(found: re.Match[str]) -> str:
        title, body = found[1], textwrap.dedent(found[2]).strip()
        if title not in ("Args", "Attributes", "Keys"):
            return f"{title}: {' '.join(body.split())}\n"
        entries = (" ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=\S)", body))
        return "".join(f"- `{n.replace(', ', '`, `')}`: {text}\n" for n, _, text in entries)

    text = re.sub(r"(?m)^([A-Z]\w+):\n((?:    .*\n?)+)", section, docstring or "")
    text = re.sub(r"(?m)((?:^>>> .*\n?(?:^.+\n?)*)+)", r"```pycon\n\1\n```", text)
    return re.sub(r"docs/([\w/-]+\.md)", r"[\1](../\1)", text).strip()


if __name__ == "__main__":
    for file, content in pages().items():
        (FOLDER / file).write_text(content)
