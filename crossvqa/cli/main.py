"""The `crossvqa` command."""

import argparse
import contextlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from crossvqa.cli import (
    demo,
    diagnose,
    evaluate,
    export,
    flags,
    generate,
    infer,
    inspect,
    launch,
    plan,
    polarize,
    prepare,
    report,
    review,
    run,
    score,
    score_text,
    self_check,
    study,
    train,
)
from crossvqa.config import gin_flags
from crossvqa.errors import InputError, spell_arguments_with
from crossvqa.runtime import cloud, hosts, progress

_COMMANDS = {
    "demo": demo,
    "run": run,
    "prepare": prepare,
    "train": train,
    "eval": evaluate,
    "infer": infer,
    "generate": generate,
    "diagnose": diagnose,
    "review": review,
    "report": report,
    "export": export,
    "study": study,
    "polarize": polarize,
    "plan": plan,
    "launch": launch,
    "self-check": self_check,
    "inspect": inspect,
    "score": score,
    "score-text": score_text,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command. Results go to stdout and progress to stderr; bad input exits 2."""
    given = sys.argv[1:] if argv is None else argv
    arguments = _parser().parse_args(gin_flags.expand(given))
    cloud.set_environment(given, os.environ)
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
            _COMMANDS[arguments.command].call(arguments)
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="crossvqa",
        description="Writes VQA test splits that shift the images or the questions, not both.",
    )
    parser.add_argument("--version", action="version", version=metadata.version("crossvqa"))
    parser.set_defaults(parser=parser)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        text = module.__doc__
        module.add_flags(commands.add_parser(name, help=text, description=text, allow_abbrev=False))
    return parser


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if record.name == progress.ANNOUNCEMENTS:
            print(record.getMessage(), flush=True)
            return
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(label + record.getMessage(), file=sys.stderr)
