"""The `crossvqa` command."""

import argparse
import contextlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from crossvqa.cli import diagnosing, flags, pods, training, writing
from crossvqa.config import gin_flags
from crossvqa.errors import InputError, spell_arguments_with
from crossvqa.runtime import hosts, libraries, progress

# For each command, the function that adds its flags and names its `call`, and its help.
_COMMANDS = {
    "demo": (writing.add_demo, "Do the whole job on drawn scenes, with no download."),
    "run": (writing.add_run, "Do the whole job on your data. The first --source is the home."),
    "prepare": (training.add_prepare, "Read and featurize sources, for other commands to share."),
    "train": (training.add_train, "Train one model from gin files."),
    "eval": (training.add_evaluate, "Measure a checkpoint on a task or mixture."),
    "infer": (training.add_infer, "Write a checkpoint's predictions on a task or mixture."),
    "generate": (
        writing.add_generate,
        "Write splits for new images, in every style that a run learned.",
    ),
    "diagnose": (
        diagnosing.add_diagnose,
        "Say how much of a model's drop is the images or the questions, and name its causes.",
    ),
    "review": (
        diagnosing.add_review,
        "Let people check a sample of each split, or answer a sample of real traffic.",
    ),
    "report": (
        diagnosing.add_report,
        "Write a run's findings, figures and gallery as one page that opens offline.",
    ),
    "export": (
        writing.add_export,
        "Write a run's splits, and its models' predictions, for other tools.",
    ),
    "study": (
        writing.add_study,
        "Measure a paper's table on a run's data, or how well its grid predicts real accuracy.",
    ),
    "polarize": (
        writing.add_polarize,
        "Turn each open question into one answered yes and one answered no.",
    ),
    "plan": (pods.add_plan, "Check a job against a TPU type, with no TPU and no data."),
    "launch": (pods.add_launch, "Plan a command, then start it on a TPU pod."),
    "self-check": (pods.add_self_check, "Check the devices and the bucket, before a long job."),
    "inspect": (
        training.add_inspect,
        "Show what a source, an annotation file or a generated split holds.",
    ),
    "score": (
        diagnosing.add_score,
        "Score a file of predictions, by VQA accuracy or another rule.",
    ),
    "score-text": (
        diagnosing.add_score_text,
        "Score generated questions or captions against people's.",
    ),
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
    parser = argparse.ArgumentParser(
        prog="crossvqa",
        description="Writes VQA test splits that shift the images or the questions, not both.",
    )
    parser.add_argument("--version", action="version", version=metadata.version("crossvqa"))
    parser.set_defaults(parser=parser)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_flags, text) in _COMMANDS.items():
        add_flags(commands.add_parser(name, help=text, description=text, allow_abbrev=False))
    return parser


class _AboveProgressBars(logging.Handler):
    """Prints the log on stderr without breaking a progress bar, and announcements on stdout."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if record.name == progress.ANNOUNCEMENTS:
            print(record.getMessage(), flush=True)
            return
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(label + record.getMessage(), file=sys.stderr)
