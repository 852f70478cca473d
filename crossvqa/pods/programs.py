"""Runs the programs that a launch needs on this machine."""

import logging
import shlex
import subprocess
import sys
from typing import Any

from crossvqa.errors import InputError

_log = logging.getLogger(__name__)


def ask(command: list[str]) -> str:
    """What a command prints, which is nothing if it fails."""
    return _call(command, capture_output=True, text=True).stdout.strip()


def run(command: list[str], **options: Any) -> None:
    """Its output goes to stderr. The options are those of `subprocess.run`."""
    _log.info("Running %s", shlex.join(command[:6]))
    if status := _call(command, stdout=sys.__stderr__, **options).returncode:
        raise InputError(f"`{shlex.join(command[:6])}` failed with status {status}")


def _call(command: list[str], **options: Any) -> "subprocess.CompletedProcess[Any]":
    try:
        return subprocess.run(command, check=False, **options)
    except FileNotFoundError as error:
        raise InputError(f"{command[0]} is not installed; --dry_run shows its commands") from error
