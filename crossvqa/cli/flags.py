"""Flags that several commands share.

Each `add_` function adds some to a parser. A `read_` function turns them into keyword arguments.
`--help` lists a parser's own flags first, so the less common ones go into groups.
"""

import argparse
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from crossvqa.chat import accelerators
from crossvqa.chat.specs import SPECS
from crossvqa.config import gin_flags
from crossvqa.data.example import RULES
from crossvqa.errors import InputError
from crossvqa.runtime import hosts

Parser = argparse.ArgumentParser
# The `add_argument` of a parser or of a group.
Add = Callable[..., Any]

WRITING_ROLES = ("writer", "checker", "filter_model")
_MODEL_FLAGS = (*WRITING_ROLES, "model", "judge")
_BOUND_TEXT = re.compile(r"""=\s*['"](.*)['"]\s*$""")
# For the arguments whose flag has another name.
_FLAG_NAMES = {
    "sources": "source",
    "columns": "column",
    "gin_files": "gin_file",
    "models": "model",
    "source_rules": "source_rule",
}


def spell_flag(name: str, value: Any) -> str:
    """Names an argument of a command's function as the flag that gives it.

    >>> spell_flag("columns", {"question": "HEADER"}), spell_flag("gin_bindings", ["STEPS=5"])
    ('--column question=HEADER', '--gin.STEPS=5')
    """
    flag = f"--{_FLAG_NAMES.get(name, name)}"
    if value is None or value is True:
        return flag
    if name == "gin_bindings":
        return " ".join(f"--gin.{binding}" for binding in value)
    if isinstance(value, dict):
        return " ".join(f"{flag} {key}={item}" for key, item in value.items())
    return f"{flag} {value}"


def add_job(parser: Parser) -> None:
    parser.add_argument("--data_dir", help="what `prepare` filled (default: $CROSSVQA_DATA_DIR)")
    gin_flags.add(parser)
    add_hosts(parser)


def add_table_flags(parser: Parser) -> None:
    add = parser.add_argument_group("reading tables").add_argument
    text = "a table's own header, as in question=Text; NAME= leaves a column unread"
    add_pairs(add, "--column", "NAME=HEADER", text, may_be_blank=True)
    add_encoding(add)


def add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_encoding(add: Add) -> None:
    add("--encoding", metavar="NAME", help="of text files (default: UTF-8)")


def read_table_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"columns": dict(arguments.column), "encoding": arguments.encoding}


def add_rule(add: Add) -> None:
    text = f"{', '.join(RULES)} (default: the source's own, or normalized; chat for wordy replies)"
    add("--rule", choices=RULES, metavar="RULE", help=text)


def add_judge(add: Add) -> None:
    text = "a chat model that marks the replies which the rule cannot settle"
    add("--judge", metavar="SPEC", help=text)
    add("--judge_url", metavar="URL", help="of an openai: judge's endpoint")
    add_settings(add, "judge")


def add_endpoint(add: Add, roles: Sequence[str] = ()) -> None:
    """Adds the address and key that all roles share, and each role's own settings."""
    add(
        "--base_url", metavar="URL", help="of the endpoint (default: $OPENAI_BASE_URL, or OpenAI's)"
    )
    add("--api_key_env", metavar="NAME", help="the environment variable with the key for that URL")
    for role in roles:
        add_settings(add, role)


def add_settings(add: Add, role: str) -> None:
    text = "its own base_url, api_key_env, version, max_tokens, system or extra_body"
    add(f"--{role}_settings", type=parse_json, metavar="JSON", help=text)


def read_endpoint(arguments: argparse.Namespace, roles: Sequence[str] = ()) -> dict[str, Any]:
    names = ["base_url", "api_key_env", *(f"{role}_settings" for role in roles)]
    return {name: getattr(arguments, name) for name in names}


def add_sources(parser: Parser, required: bool = True) -> None:
    text = "a folder, a file, hf:OWNER/DATASET or download:NAME; repeat a name to add to it"
    add_pairs(parser.add_argument, "--source", "NAME=PATH", text, required)


def add_preparation(parser: Parser) -> None:
    """Adds the groups of a command that prepares its sources, which `read_sources` reads."""
    add_table_flags(parser)
    add = parser.add_argument_group("imported features").add_argument
    add_pairs(add, "--features", "NAME=PATH", "bottom-up TSV files in place of the featurizer")
    gin_flags.add(parser)
    add_hosts(parser)


def add_recipe(parser: Parser) -> None:
    parser.add_argument(
        "--recipe",
        help="small, base, paper, polar, smolvlm or gemma3 (default: small on a CPU, else base)",
    )


def add_generation(parser: Parser) -> None:
    about = f"A SPEC is {SPECS}."
    add = parser.add_argument_group("writing the pairs", about).add_argument
    add("--writer", metavar="SPEC", help="a chat model writes the pairs, and nothing is trained")
    add("--max_images", type=int, metavar="N", help="to take from each source (default: 3000)")
    add("--checker", metavar="SPEC", help="a model that checks the answers (default: the --writer)")
    add(
        "--correctness",
        type=float,
        metavar="PERCENT",
        help="sets the checker's threshold, on people's questions (default: 90)",
    )
    add("--processor", type=parse_json, metavar="JSON", help="for a local model's processor")
    add("--filter_model", metavar="SPEC", help="keep only the pairs that this model agrees with")
    add_endpoint(add, WRITING_ROLES)


def read_generation(arguments: argparse.Namespace) -> dict[str, Any]:
    names = "writer checker correctness max_images processor filter_model".split()
    return {name: getattr(arguments, name) for name in names} | read_endpoint(
        arguments, WRITING_ROLES
    )


def parse_json(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except RecursionError as error:
        raise argparse.ArgumentTypeError("nested too deeply to read") from error


def add_profile(parser: Parser) -> None:
    parser.add_argument(
        "--profile",
        action="append_const",
        dest="gin_bindings",
        default=[],
        const="Training.profile = True",
        help="capture a few training steps for TensorBoard's profiler",
    )


def add_hosts(parser: Parser) -> None:
    group = parser.add_argument_group("several hosts", "Run the same command on each.")
    group.add_argument("--pod", action="store_true", help="let JAX find the other hosts")
    group.add_argument("--coordinator_address", metavar="HOST:PORT", help="or name host 0 here")
    group.add_argument("--process_count", type=int, metavar="N", help="the number of hosts")
    group.add_argument("--process_index", type=int, metavar="I", help="this host's, from 0")


def join_hosts(arguments: argparse.Namespace) -> None:
    """Connects to the other hosts, if the flags name any."""
    names = ("coordinator_address", "process_count", "process_index")
    address, count, index = given = [getattr(arguments, name, None) for name in names]
    if None in given and any(value is not None for value in given):
        raise InputError(f"give all of --{', --'.join(names)}, or none")
    if getattr(arguments, "pod", False) or None not in given:
        accelerators.leave_to_server(_list_models(arguments))  # Joining starts JAX's back end.
        hosts.connect(address, count, index)


def _list_models(arguments: argparse.Namespace) -> list[str]:
    """Returns what may be a SPEC, among the flags and the gin bindings."""
    bindings = map(_BOUND_TEXT.search, getattr(arguments, "gin_bindings", ()))
    found = [match[1] for match in bindings if match]
    for value in (getattr(arguments, name, None) or [] for name in _MODEL_FLAGS):
        found += value if isinstance(value, list) else [value]
    return found


def read_sources(arguments: argparse.Namespace) -> dict[str, Any]:
    return gin_flags.read(arguments) | {
        "sources": group_paths(arguments.source),
        "features": group_paths(arguments.features),
        **read_table_flags(arguments),
    }


def add_pairs(
    add: Add,
    flag: str,
    form: str,
    text: str,
    required: bool = False,
    may_be_blank: bool = False,
) -> None:
    def pair(argument: str) -> tuple[str, str]:
        name, sign, value = argument.partition("=")
        if not (name and sign and (value or may_be_blank)):
            raise argparse.ArgumentTypeError(f"{argument!r} is not {form}")
        return name, value

    add(flag, type=pair, action="append", default=[], metavar=form, help=text, required=required)


def group_paths(pairs: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    return {name: [path for other, path in pairs if other == name] for name, _ in pairs}
