"""How exact the products of 32-bit matrices are."""

import contextlib

import jax


def products_in(dtype: str) -> contextlib.AbstractContextManager[object]:
    """For the time of tracing. A precision that the user has given JAX stays as it is.

    Unless told otherwise, a TPU rounds 32-bit factors to bfloat16, and a GPU to TF32.
    """
    if dtype != "float32" or jax.config.values["jax_default_matmul_precision"]:
        return contextlib.nullcontext()
    return jax.default_matmul_precision("highest")
