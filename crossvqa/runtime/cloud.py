"""Keeps TensorFlow and TFDS from probing Google Cloud during local work."""

import os
import sys
from collections.abc import Iterable, MutableMapping


def names_cloud(arguments: Iterable[str], environment: MutableMapping[str, str]) -> bool:
    """Whether the user gave a `gs://` path, or asked for a pod. Credentials need the probes."""
    texts = (*arguments, environment.get("CROSSVQA_DATA_DIR", ""))
    return any("gs://" in text or text == "--pod" for text in texts)


def set_environment(arguments: Iterable[str], environment: MutableMapping[str, str]) -> bool:
    """Sets what TensorFlow reads as it loads, and returns whether the work is local."""
    environment.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    environment.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # It announces itself at any log level.
    if local := not names_cloud(arguments, environment):
        environment.setdefault("NO_GCE_CHECK", "true")
    return local


def load_tensorflow() -> None:
    """Call before importing TensorFlow, TFDS or seqio."""
    local = set_environment(sys.argv, os.environ)
    from tensorflow_datasets.core.utils import gcs_utils

    if local:
        gcs_utils._is_gcs_disabled = True  # TFDS has no public switch.
