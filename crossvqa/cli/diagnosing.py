"""The commands that measure a model, and show or check the result."""

import argparse
import json

import crossvqa
from crossvqa.chat.specs import SPECS
from crossvqa.cli import flags
from crossvqa.cli.summary import format_calls, format_findings

_DIAGNOSE_OPTIONS = """model predictions home name rule max_images interval prompt base_url
processor concurrency timeout retries refresh twins judge judge_url max_tokens system extra_body
dry_run out api_key_env model_version judge_settings num_partitions baseline tolerance""".split()
_REVIEW_OPTIONS = "sample reviewers blind host port export verdicts by_model serve encoding".split()


def add_diagnose(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_diagnose)
    add = parser.add_argument
    add(
        "run",
        metavar="RUN",
        nargs="?",
        help="what `run`, `generate` or --out wrote; or give --source",
    )
    text = f"a model of the run, a folder, {SPECS}"
    add("--model", metavar="SPEC", help=text)
    add(
        "--predictions",
        metavar="FILE",
        help="the model's answers as a table, or a folder of tables",
    )
    add("--home", metavar="SOURCE", help="the source from which drops are measured")
    add("--name", help="the name of the result (default: the model's or the file's)")
    flags.add_source(parser, "questions, with any answers; the first is the home", False)
    add("--out", metavar="RUN", help="with --source: keep the result here, and write a report")
    text = "a stored result, by name or file; exit 1 if the model is clearly worse"
    add("--baseline", metavar="RESULT", help=text)
    text = "by which it may be worse than the baseline (default: 0)"
    add("--tolerance", type=float, default=0, metavar="POINTS", help=text)
    flags.add_table_flags(parser)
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
    flags.add_json(parser)
    add = parser.add_argument_group("outside models").add_argument
    add("--prompt", help="one for the whole grid, with {question} in it")
    add("--system", metavar="TEXT", help="a system prompt")
    add("--max_tokens", type=int, metavar="N", help="of a reply (default: 64, or the endpoint's)")
    add("--extra_body", type=flags.parse_json, metavar="JSON", help="more fields for a request")
    add("--dry_run", action="store_true", help="count the calls and tokens, and ask nothing")
    add("--processor", type=flags.parse_json, metavar="JSON", help="for a local model's processor")
    text = "devices that share one copy of a flax: or vllm: model (default: 1, or what vllm: needs)"
    add("--num_partitions", type=int, default=1, metavar="N", help=text)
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
    flags.add_hosts(parser)


def _diagnose(arguments: argparse.Namespace) -> None:
    from crossvqa.report import diagnosis_tables

    result = crossvqa.diagnose(
        arguments.run,
        sources=flags.group_paths(arguments.source),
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
    flags.add_rule(parser)
    flags.add_judge(parser)
    parser.add_argument("--json", action="store_true", help="with the score of every question")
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
    add(
        "--host",
        default="127.0.0.1",
        help="to listen on (default: 127.0.0.1); any other needs an access token",
    )
    add("--port", type=int, default=8000, help="to listen on (default: 8000); 0 takes a free one")
    add("--export", metavar="FILE", help="write the sample as CSV, for a crowd platform")
    add("--verdicts", metavar="FILE", help="read id, reviewer, relevant, correct and answer")
    add("--by_model", action="store_true", help="mark those verdicts as a model's")
    add("--results", action="store_false", dest="serve", help="only print the results so far")
    flags.add_encoding(parser)
    flags.add_json(parser)


def _review(arguments: argparse.Namespace) -> None:
    from crossvqa.report import review_tables

    options = {name: getattr(arguments, name) for name in _REVIEW_OPTIONS}
    result = crossvqa.review_splits(arguments.run, **options)
    texts = [table.to_text() for table in review_tables.build_tables(result)] or [
        "There are no verdicts yet."
    ]
    print(json.dumps(result) if arguments.json else "\n\n".join(texts))
