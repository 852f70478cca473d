"""Sets up TensorFlow and JAX for our work: no cloud probes, a shared GPU, and kept compilations."""

import importlib.util
import os
import sys
from collections.abc import Iterable, MutableMapping

MIN_COMPILE_SECONDS = 0.1  # A program that compiles sooner is not kept.


def names_cloud(arguments: Iterable[str], environment: MutableMapping[str, str]) -> bool:
    """Tells whether the user gave a `gs://` path or asked for a pod. Those need the probes."""
    texts = (*arguments, environment.get("CROSSVQA_DATA_DIR", ""))
    return any("gs://" in text or text == "--pod" for text in texts)


def set_environment(arguments: Iterable[str], environment: MutableMapping[str, str]) -> bool:
    """Keeps TensorFlow quiet, and off Google Cloud if the work is local. Returns whether it is."""
    environment.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    environment.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # It announces itself at any log level.
    if local := not names_cloud(arguments, environment):
        environment.setdefault("NO_GCE_CHECK", "true")
    return local


def load_tensorflow() -> None:
    """Loads TFDS with its cloud probes off. Call it before importing TensorFlow or seqio."""
    local = set_environment(sys.argv, os.environ)
    from tensorflow_datasets.core.utils import gcs_utils

    if local:
        gcs_utils._is_gcs_disabled = True  # TFDS has no public switch.


def leave_memory_for_torch() -> None:
    """Shares a GPU with torch, if that is installed.

    JAX takes three quarters of a GPU as it starts, which is before any `hf:` model is named.
    """
    if importlib.util.find_spec("torch"):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def keep_compiled_programs() -> None:
    """Keeps JAX's compiled programs on disk from now on, so that the next command starts sooner.

    A folder that the user has given JAX stays as it is.
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    from crossvqa.runtime import paths  # Not above, so that `import crossvqa` loads no library.

    if not jax.config.values["jax_compilation_cache_dir"]:
        compilation_cache.reset_cache()  # JAX looks for a folder only at its first compilation.
        compilation_cache.set_cache_dir(os.fspath(paths.find_user_cache() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", MIN_COMPILE_SECONDS)
