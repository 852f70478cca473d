"""The `crossvqa` command."""

import argparse
import contextlib
import io
import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from typing import Any

from crossvqa.cli import diagnosing, flags, pods, training, writing
from crossvqa.config import gin_flags
from crossvqa.errors import InputError, spell_arguments_with
from crossvqa.runtime import hosts, libraries, progress

# By job and name, the function that adds a command's flags and names its `call`, and its help.
COMMANDS: dict[str, dict[str, tuple[Callable[[flags.Parser], None], str]]] = {
    "Explain a drop": {
        "diagnose": (diagnosing.add_diagnose, "Say what the images and the questions each cost."),
        "inspect": (training.add_inspect, "Show what a source, a file or a split holds."),
        "score": (diagnosing.add_score, "Score a file of predictions."),
        "review": (diagnosing.add_review, "Have people check generated pairs, or answer traffic."),
        "report": (diagnosing.add_report, "Write a run's findings as one page that opens offline."),
    },
    "Write test splits": {
        "demo": (writing.add_demo, "Do the whole job on drawn scenes, with no download."),
        "run": (writing.add_run, "Write a split for each source's images in each style."),
        "generate": (writing.add_generate, "Write splits for new images, in a run's styles."),
        "export": (writing.add_export, "Write a run's splits in another tool's layout."),
    },
    "Train from gin files": {
        "prepare": (training.add_prepare, "Read and featurize sources into a data folder."),
        "train": (training.add_train, "Train one model."),
        "eval": (training.add_evaluate, "Measure a checkpoint on a task or mixture."),
        "infer": (training.add_infer, "Write a checkpoint's predictions on a task or mixture."),
    },
    "Use a TPU pod": {
        "plan": (pods.add_plan, "Check a job against a TPU type, with no TPU and no data."),
        "self-check": (pods.add_self_check, "Check the devices and the bucket, before a long job."),
        "launch": (pods.add_launch, "Plan a command, then start it on a TPU pod."),
    },
    "Repeat the papers": {
        "study": (writing.add_study, "Measure a paper's table on a run, or its splits' fidelity."),
        "polarize": (writing.add_polarize, "Turn each open question into a yes and a no question."),
        "score-text": (diagnosing.add_score_text, "Score generated questions against people's."),
    },
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command. Results go to stdout and progress to stderr; bad input exits 2."""
    given = sys.argv[1:] if argv is None else argv
    arguments = build_parser().parse_args(gin_flags.expand(given))
    libraries.set_environment(given, os.environ)
    logger, handler = logging.getLogger("crossvqa"), _AboveProgressBars()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    _quiet_orbax()
    try:
        flags.join_hosts(arguments)
        with spell_arguments_with(flags.spell_flag), contextlib.ExitStack() as quiet:
            if hosts.index():  # All hosts would say the same.
                logger.setLevel(logging.ERROR)
                quiet.enter_context(contextlib.redirect_stdout(io.StringIO()))
            arguments.call(arguments)
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"crossvqa {arguments.command}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. The same command continues from here.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return 0


def _quiet_orbax() -> None:
    """It reports a failed save once for each array, before it raises the error that we explain."""
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.unraisablehook = lambda raised: (
        str(raised.exc_value) == "Event loop is closed" or sys.__unraisablehook__(raised)
    )


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of every command."""
    jobs = (
        "\n  ".join([f"{job}:", *(f"{name:12}{text}" for name, (_, text) in own.items())])
        for job, own in COMMANDS.items()
    )
    about = "Says whether a VQA model fails on a new dataset's images or on its questions."
    parser = argparse.ArgumentParser(
        prog="crossvqa",
        usage="%(prog)s COMMAND [FLAG ...]",
        description="\n\n".join([about, *jobs]),
        epilog="`crossvqa COMMAND --help` lists a command's flags, the common ones first.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=metadata.version("crossvqa"))
    parser.set_defaults(parser=parser)
    commands = parser.add_subparsers(
        prog="crossvqa", dest="command", required=True, metavar="COMMAND", help=argparse.SUPPRESS
    )
    for own in COMMANDS.values():
        for name, (add_flags, text) in own.items():
            options: dict[str, Any] = {"allow_abbrev": False, "formatter_class": _ShortUsage}
            add_flags(commands.add_parser(name, description=text, **options))
    return parser


class _ShortUsage(argparse.HelpFormatter):
    """Leaves the optional flags out of the usage line, which every error repeats."""

    def add_usage(
        self, usage: str | None, actions: Iterable[argparse.Action], groups: Any, prefix: Any = None
    ) -> None:
        needed = [one for one in actions if one.required or not one.option_strings]
        super().add_usage(usage, [*needed, argparse.Action([], "[FLAG ...]")], [], prefix)


class _AboveProgressBars(logging.Handler):
    """Prints the log on stderr without breaking a progress bar, and announcements on stdout."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if record.name == progress.ANNOUNCEMENTS:
            print(record.getMessage(), flush=True)
            return
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(label + record.getMessage(), file=sys.stderr)
