"""Keeps JAX's compiled programs on disk, so that the next command starts sooner."""

import os

from crossvqa.runtime import paths

_MIN_SECONDS = 0.1


def keep_on_disk() -> None:
    """From now on, in this process. A folder that the user has given JAX stays as it is."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    if not jax.config.values["jax_compilation_cache_dir"]:
        compilation_cache.reset_cache()  # JAX looks for a folder only at its first compilation.
        compilation_cache.set_cache_dir(os.fspath(paths.user_cache() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_SECONDS)
