"""Non-maximum suppression, on the devices."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_FREE, _SUPPRESSED, _TAKEN = range(3)


@functools.partial(jax.jit, static_argnums=(2, 3))
def best_boxes(
    corners: Float[Array, "B P 4"], scores: Float[Array, "B P"], max_overlap: float, count: int
) -> Int[Array, "B R"]:
    """The `count` best boxes. One that overlaps a chosen one too much comes after all others."""

    def of_image(corners: Array, scores: Array) -> Array:
        x1, y1, x2, y2 = corners.T
        areas = (x2 - x1) * (y2 - y1)

        def take(states: Array, _: None) -> tuple[Array, Array]:
            best = jnp.where(states == states.min(), scores, -jnp.inf).argmax()
            width = jnp.minimum(x2, x2[best]) - jnp.maximum(x1, x1[best])
            height = jnp.minimum(y2, y2[best]) - jnp.maximum(y1, y1[best])
            shared = width.clip(0) * height.clip(0)
            overlaps = shared > max_overlap * (areas + areas[best] - shared)
            states = jnp.maximum(states, jnp.where(overlaps, _SUPPRESSED, _FREE))
            return jnp.where(jnp.arange(len(scores)) == best, _TAKEN, states), best

        return jax.lax.scan(take, jnp.full(len(scores), _FREE), length=min(count, len(scores)))[1]

    return jax.vmap(of_image)(corners, scores)
