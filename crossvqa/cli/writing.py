"""The commands that write splits, and those that study or export them."""

import argparse
import json
import sys

import crossvqa
from crossvqa.cli import flags
from crossvqa.cli.summary import format_splits, format_summary
from crossvqa.config import gin_flags

_NUM_SHOWN = 10


def add_demo(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_demo)
    parser.add_argument(
        "--out",
        default="runs/demo",
        metavar="RUN",
        help="the folder of the run (default: runs/demo)",
    )
    gin_flags.add(parser)
    flags.add_profile(parser)
    flags.add_hosts(parser)


def _demo(arguments: argparse.Namespace) -> None:
    print(format_summary(crossvqa.demo(arguments.out, **gin_flags.read(arguments))))


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_run)
    flags.add_sources(parser, required=False)
    parser.add_argument("--out", required=True, metavar="RUN", help="the folder of the run")
    parser.add_argument("--dry_run", action="store_true", help="print the plan, and stop")
    flags.add_recipe(parser)
    parser.add_argument("--data_dir", help="share examples and features here (default: RUN/data)")
    flags.add_profile(parser)
    flags.add_generation(parser)
    flags.add_preparation(parser)


def _run(arguments: argparse.Namespace) -> None:
    summary = crossvqa.run(
        out=arguments.out,
        recipe=arguments.recipe,
        data_dir=arguments.data_dir,
        dry_run=arguments.dry_run,
        **flags.read_generation(arguments),
        **flags.read_sources(arguments),
    )
    if summary:
        print(format_summary(summary))


def add_generate(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_generate)
    parser.add_argument("run", metavar="RUN", help="a finished run")
    flags.add_sources(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="gets DIR/splits")
    parser.add_argument("--data_dir", help="share features here (default: under DIR)")
    flags.add_generation(parser)
    add = parser.add_argument_group("separate jobs").add_argument
    add("--num_shards", type=int, default=1, metavar="N", help="jobs that share the work")
    add("--shard_id", type=int, default=0, metavar="I", help="which of them this is, from 0")
    flags.add_preparation(parser)


def _generate(arguments: argparse.Namespace) -> None:
    summary = crossvqa.generate(
        arguments.run,
        out=arguments.out,
        data_dir=arguments.data_dir,
        shard_id=arguments.shard_id,
        num_shards=arguments.num_shards,
        **flags.read_generation(arguments),
        **flags.read_sources(arguments),
    )
    print(format_splits(summary) if summary["splits"] else "The splits await the other shards.")


def add_polarize(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_polarize)
    add = parser.add_argument
    add("path", metavar="PATH", help="a source, annotation file, run or generated split")
    add("--out", metavar="DIR", help="write the twins here, as a split for each part")
    add("--jsonl", action="store_true", help="print every twin as a line of JSON")
    add("--split", help="only this part")
    add("--data_dir", help="use the labels that `prepare` found, so that none is a false answer")
    add = parser.add_argument_group("with a chat model").add_argument
    add("--writer", metavar="SPEC", help="a chat model writes those that the rules cannot")
    flags.add_endpoint(add, ["writer"])
    flags.add_table_flags(parser)


def _polarize(arguments: argparse.Namespace) -> None:
    result = crossvqa.polarize(
        arguments.path,
        arguments.out,
        split=arguments.split,
        data_dir=arguments.data_dir,
        writer=arguments.writer,
        **flags.read_endpoint(arguments, ["writer"]),
        **flags.read_table_flags(arguments),
    )
    records, total = result["records"], result["open_questions"]
    count = len(records) // 2
    lines = [f"{count:,} of {total:,} open questions have twins ({count / total:.1%})."]
    lines += [f"Skipped {number:,}: {why}." for why, number in result["skipped"].items()]
    lines += [f"Wrote {folder}" for folder in result["splits"].values()]
    print(*lines, sep="\n", file=sys.stderr if arguments.jsonl else sys.stdout)
    for record in records if arguments.jsonl else records[:_NUM_SHOWN]:
        print(json.dumps(record) if arguments.jsonl else "{question} {answers[0]}".format(**record))


def add_study(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_study)
    names = ["generator", "polarity", "adaptation", "fidelity"]
    parser.add_argument("name", choices=names, help="the study")
    parser.add_argument("run", metavar="RUN", help="a finished run")
    parser.add_argument(
        "--rows", nargs="+", default=[], metavar="ROW", help="of its table (default: all)"
    )
    flags.add_json(parser)
    add = parser.add_argument_group("fidelity").add_argument
    text = "as for diagnose, or a stored result's name (default: every stored result)"
    add("--model", action="extend", nargs="+", default=[], metavar="SPEC", help=text)
    add("--max_images", type=int, metavar="N", help="from each source (default: all)")
    flags.add_endpoint(add)
    flags.add_rule(add)
    gin_flags.add(parser)
    flags.add_hosts(parser)


def _study(arguments: argparse.Namespace) -> None:
    from crossvqa.report import studies

    result = crossvqa.study(
        arguments.name,
        arguments.run,
        rows=arguments.rows,
        models=arguments.model,
        max_images=arguments.max_images,
        rule=arguments.rule,
        **flags.read_endpoint(arguments),
        **gin_flags.read(arguments),
    )
    if arguments.json:
        print(json.dumps(result))
    else:
        print(studies.build_section(arguments.name, result).to_text())
        if "plot" in result:
            print(f"\nThe plot: {result['plot']}")


def add_export(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(call=_export)
    parser.add_argument("run", metavar="RUN", help="a finished run, or what `generate` wrote")
    text = "vqa, vizwiz, parquet or lmms-eval; or train, for new pairs to train on"
    parser.add_argument("--format", required=True, help=text)
    parser.add_argument("--out", required=True, metavar="DIR", help="gets a folder for each split")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--validated", action="store_true", help="only what people confirmed")
    which.add_argument("--unfiltered", action="store_true", help="with the filter model's rejects")
    parser.add_argument("--prompt", help="for lmms-eval and train, with {question} in it")
    add = parser.add_argument_group("for train").add_argument
    add("--max_images", type=int, metavar="N", help="from each source")
    flags.add_endpoint(add, flags.WRITING_ROLES)


def _export(arguments: argparse.Namespace) -> None:
    names = ("validated", "unfiltered", "prompt", "max_images")
    options = {name: getattr(arguments, name) for name in names}
    options |= flags.read_endpoint(arguments, flags.WRITING_ROLES)
    written = crossvqa.export_splits(arguments.run, arguments.format, arguments.out, **options)
    print(*written.values(), sep="\n")
