"""Say how much of a model's drop is the images, and how much the questions."""

import argparse
import json

import crossvqa
from crossvqa.cli import flags
from crossvqa.cli.summary import format_calls, format_findings

_OPTIONS = """model predictions home name rule max_images interval prompt base_url processor
concurrency timeout retries refresh twins judge judge_url max_tokens system extra_body
dry_run out api_key_env model_version judge_settings""".split()


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "run",
        metavar="RUN",
        nargs="?",
        help="what `run`, `generate` or --out wrote; or give --source",
    )
    text = "a model of the run, a folder, flax:NAME, hf:NAME, openai:NAME or py:MODULE:FUNCTION"
    add("--model", metavar="SPEC", help=text)
    add(
        "--predictions",
        metavar="FILE",
        help="the model's answers as a table, or a folder of tables",
    )
    add("--home", metavar="SOURCE", help="the source from which drops are measured")
    add("--name", help="the name of the result (default: the model's or the file's)")
    flags.add_source(parser, "questions with their answers; the first is the home", False)
    add("--out", metavar="RUN", help="with --source: keep the result here, and write a report")
    flags.add_reading(parser)
    flags.add_rule(parser)
    flags.add_source_rules(parser)
    flags.add_judge(parser)
    add(
        "--max_images",
        type=int,
        metavar="N",
        help="ask about so many images of each source (default: all)",
    )
    add("--interval", type=float, metavar="POINTS", help="count the reviews needed for ± POINTS")
    add("--json", action="store_true", help="print the result as JSON")
    add = parser.add_argument_group("outside models").add_argument
    add("--prompt", help="one for the whole grid, with {question} in it")
    add("--system", metavar="TEXT", help="a system prompt")
    add("--max_tokens", type=int, metavar="N", help="of a reply (default: 64, or the endpoint's)")
    add("--extra_body", type=flags.json_object, metavar="JSON", help="more fields for a request")
    add("--dry_run", action="store_true", help="count the calls and tokens, and ask nothing")
    add("--processor", type=flags.json_object, metavar="JSON", help="for a flax: or hf: processor")
    flags.add_endpoint(add)
    add("--concurrency", type=int, default=8, metavar="N", help="requests at once (default: 8)")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="for a request (default: 60)")
    add("--retries", type=int, default=4, metavar="N", help="after a failed request (default: 4)")
    add("--model_version", metavar="TEXT", help="keep an openai: or py: model's replies under this")
    add(
        "--refresh",
        action="store_true",
        help="ask again, even a model that is known to be the same",
    )
    add("--no_twins", action="store_false", dest="twins", help="do not measure consistency")


def call(arguments: argparse.Namespace) -> None:
    from crossvqa.report import diagnosis_tables

    result = crossvqa.diagnose(
        arguments.run,
        sources=flags.grouped(arguments.source),
        source_rules=dict(arguments.source_rule),
        **flags.reading(arguments),
        **{name: getattr(arguments, name) for name in _OPTIONS},
    )
    if arguments.json:
        print(json.dumps(result))
    elif arguments.dry_run:
        print(format_calls(result))
    else:
        tables = (table.text() for table in diagnosis_tables.of(result))
        print(*tables, format_findings(result), sep="\n\n")
