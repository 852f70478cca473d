"""The commands that measure a model, and show or check the result."""

import argparse
import json
import os
import re
from collections.abc import Sequence

import crossvqa
from crossvqa.chat.specs import SPECS
from crossvqa.cli import flags
from crossvqa.cli.summary import format_calls, format_findings
from crossvqa.errors import InputError
from crossvqa.runtime import paths
from crossvqa.runtime.paths import Path

_DIAGNOSE_OPTIONS = """model home name rule max_images interval prompt base_url
processor concurrency timeout retries refresh twins judge judge_url max_tokens system extra_body
dry_run out api_key_env model_version judge_settings num_partitions baseline tolerance
split""".split()
_REVIEW_OPTIONS = "sample reviewers blind host port export verdicts by_model serve encoding".split()


def add_diagnose(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_diagnose)
    add = parser.add_argument
    text = "what `run`, `generate` or --out wrote; or give --source"
    add("run", metavar="RUN", nargs="?", help=text)
    text = "a folder of images, questions and answers; give two or more, the home first"
    flags.add_pairs(add, "--source", "NAME=PATH", text)
    add("--model", metavar="SPEC", help=f"{SPECS}; or a model of the run, or its folder")
    text = "the model's answers, in place of --model; repeat it as NAME=FILE for each source's"
    add("--predictions", action="append", default=[], metavar="FILE", help=text)
    add("--out", metavar="RUN", help="with --source: keep the result here, and write a report")
    text = "ask about so many images of each source (default: all)"
    add("--max_images", type=int, metavar="N", help=text)
    add("--home", metavar="SOURCE", help="the source from which drops are measured")
    add("--split", help="test only val or test, as `prepare` divides a source (default: both)")
    add("--name", help="the name of the result (default: the model's or the file's)")
    flags.add_json(parser)

    add = parser.add_argument_group("comparing with a baseline").add_argument
    text = "a stored result, by name or file; exit 1 if the model is clearly worse"
    add("--baseline", metavar="RESULT", help=text)
    text = "by which it may be worse than the baseline (default: 0)"
    add("--tolerance", type=float, default=0, metavar="POINTS", help=text)

    add = parser.add_argument_group("asking a model").add_argument
    add("--dry_run", action="store_true", help="count the calls and tokens, and ask nothing")
    add("--prompt", help="one for every source, with {question} in it")
    add("--system", metavar="TEXT", help="a system prompt")
    add("--max_tokens", type=int, metavar="N", help="of a reply (default: 64, or the endpoint's)")
    add("--processor", type=flags.parse_json, metavar="JSON", help="for a local model's processor")
    text = "devices that share one copy of a flax: or vllm: model (default: 1, or what vllm: needs)"
    add("--num_partitions", type=int, default=1, metavar="N", help=text)
    add("--model_version", metavar="TEXT", help="keep an openai: or py: model's replies under this")
    add("--refresh", action="store_true", help="ask again, even a model known to be the same")
    add("--no_twins", action="store_false", dest="twins", help="do not measure consistency")

    add = parser.add_argument_group("an endpoint").add_argument
    flags.add_endpoint(add)
    add("--extra_body", type=flags.parse_json, metavar="JSON", help="more fields for a request")
    add("--concurrency", type=int, default=8, metavar="N", help="requests at once (default: 8)")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="for a request (default: 60)")
    add("--retries", type=int, default=4, metavar="N", help="after a failed request (default: 4)")

    add = parser.add_argument_group("scoring").add_argument
    flags.add_rule(add)
    flags.add_pairs(add, "--source_rule", "NAME=RULE", "for one source's questions and its style")
    flags.add_judge(add)
    add("--interval", type=float, metavar="POINTS", help="count the reviews needed for ± POINTS")
    flags.add_table_flags(parser)
    flags.add_hosts(parser)


def _read_predictions(given: Sequence[str]) -> list[str] | dict[str, Path] | None:
    """Returns the files, by source if they are written as NAME=FILE."""
    pairs = [re.fullmatch(r"(\w+)=(.+)", text) for text in given if not os.path.exists(text)]
    if not (named := {pair[1]: paths.as_path(pair[2]) for pair in pairs if pair}):
        return list(filter(None, given)) or None
    if len(named) < len(given):
        raise InputError("--predictions must name another source for each file, or for none")
    return named


def _diagnose(arguments: argparse.Namespace) -> None:
    from crossvqa.report import diagnosis_tables

    result = crossvqa.diagnose(
        arguments.run,
        sources=flags.group_paths(arguments.source),
        predictions=_read_predictions(arguments.predictions),
        source_rules=dict(arguments.source_rule),
        **flags.read_table_flags(arguments),
        **{name: getattr(arguments, name) for name in _DIAGNOSE_OPTIONS},
    )
    if arguments.json:
        print(json.dumps(result))
    elif arguments.dry_run:
        print(format_calls(result))
    else:
        tables = (table.to_text() for table in diagnosis_tables.build_tables(result))
        print(*tables, format_findings(result), sep="\n\n")
    if (gate := result.get("baseline")) and gate["regressed"]:
        raise SystemExit(1)


def add_score(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_score)
    parser.add_argument("path", metavar="PATH", help="a source, annotation file or generated split")
    parser.add_argument(
        "predictions", metavar="PREDICTIONS", help="a table of them, or a folder of tables"
    )
    parser.add_argument("--split", help="default: every part that the predictions touch")
    flags.add_rule(parser.add_argument)
    parser.add_argument("--json", action="store_true", help="with the score of every question")
    flags.add_judge(parser.add_argument_group("a judge").add_argument)
    flags.add_table_flags(parser)


def _score(arguments: argparse.Namespace) -> None:
    from crossvqa.diagnosis.marking import cite_rule

    result = crossvqa.score(
        arguments.path,
        arguments.predictions,
        split=arguments.split,
        rule=arguments.rule,
        judge=arguments.judge,
        judge_url=arguments.judge_url,
        judge_settings=arguments.judge_settings,
        **flags.read_table_flags(arguments),
    )
    if arguments.json:
        print(json.dumps(result))
        return
    figures = "Accuracy {accuracy:.2f} on {questions:,} questions".format(**result)
    print(f"{figures}, by {cite_rule(result['rule'])}")
    if result["judge"]:
        print(f"  without the judge: {result['without_judge']:.2f}")
    for answer_type, accuracy in result["per_answer_type"].items():
        print(f"  {answer_type}: {accuracy:.2f}")
    for note in result["warnings"]:
        print(f"Note: {note}")


def add_score_text(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_score_text)
    parser.add_argument("references", metavar="REFERENCES", help="a source or an annotation file")
    parser.add_argument(
        "results", metavar="RESULTS", help="COCO caption results, what infer wrote, or a split"
    )
    parser.add_argument("--train", metavar="PATH", help="default: the train part of REFERENCES")
    flags.add_json(parser)
    flags.add_table_flags(parser)


def _score_text(arguments: argparse.Namespace) -> None:
    scores = crossvqa.score_text(
        arguments.references,
        arguments.results,
        train=arguments.train,
        **flags.read_table_flags(arguments),
    )
    if arguments.json:
        print(json.dumps(scores))
        return
    figures, missing = {k: v for k, v in scores.items() if k != "missing"}, scores["missing"]
    for name, value in figures.items():
        if name in missing:
            print(f"{name:24}missing: {missing[name]}")
        elif value is not None:
            print(f"{name:24}{value:{',' if isinstance(value, int) else '.3f'}}")


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_report)
    parser.add_argument("run", metavar="RUN", help="a finished run, or what `generate` wrote")


def _report(arguments: argparse.Namespace) -> None:
    print(crossvqa.write_report(arguments.run))


def add_review(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_review)
    add = parser.add_argument
    add("run", metavar="RUN", help="a finished run, or what `generate` wrote")
    add(
        "--sample",
        type=int,
        metavar="N",
        help="questions from each split or source (default: 200, or as last given)",
    )
    add(
        "--reviewers",
        type=int,
        metavar="N",
        help="people for each question (default: 3, or as last given)",
    )
    text = "ask for the reviewer's answer before showing ours (default: as last given)"
    add("--blind", action=argparse.BooleanOptionalAction, help=text)
    add("--results", action="store_false", dest="serve", help="only print the results so far")
    flags.add_json(parser)
    add = parser.add_argument_group("the server").add_argument
    add(
        "--host",
        default="127.0.0.1",
        help="to listen on (default: 127.0.0.1); any other needs an access token",
    )
    add("--port", type=int, default=8000, help="to listen on (default: 8000); 0 takes a free one")
    add = parser.add_argument_group("a crowd platform").add_argument
    add("--export", metavar="FILE", help="write the sample as CSV, for a crowd platform")
    add("--verdicts", metavar="FILE", help="read id, reviewer, relevant, correct and answer")
    add("--by_model", action="store_true", help="mark those verdicts as a model's")
    flags.add_encoding(add)


def _review(arguments: argparse.Namespace) -> None:
    from crossvqa.report import review_tables

    options = {name: getattr(arguments, name) for name in _REVIEW_OPTIONS}
    result = crossvqa.review_splits(arguments.run, **options)
    texts = [table.to_text() for table in review_tables.build_tables(result)] or [
        "There are no verdicts yet."
    ]
    print(json.dumps(result) if arguments.json else "\n\n".join(texts))
