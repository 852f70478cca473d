"""Shares a GPU between JAX and torch."""

import importlib.util
import os


def leave_memory_for_torch() -> None:
    """JAX takes three quarters of a GPU as it starts, which is before any `hf:` model is named."""
    if importlib.util.find_spec("torch"):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
