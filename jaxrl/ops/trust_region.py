"""The numerical parts of TRPO."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def conjugate_gradient(product: Callable[[Array], Array], b: Array, *, iterations: int) -> Array:
    """Return x with Ax ≈ b, for a positive definite A that is known only as `product(v) = Av`."""

    def improve(_: int, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, residual, direction = carry
        image, size = product(direction), residual @ residual
        step = _divide(size, direction @ image)
        residual = residual - step * image
        return (
            x + step * direction,
            residual,
            residual + _divide(residual @ residual, size) * direction,
        )

    return jax.lax.fori_loop(0, iterations, improve, (jnp.zeros_like(b), b, b))[0]


def line_search(
    acceptable: Callable[[Array], Array], start: Array, step: Array, *, tries: int
) -> tuple[Array, Array]:
    """Return the first acceptable point of start + 0.7ᵏ step, and true; or `start`, and false."""

    def attempt(carry: tuple[Array, Array, Array]) -> Any:
        k, _, _ = carry
        point = start + 0.7 ** k.astype(step.dtype) * step
        return k + 1, point, acceptable(point)

    def searching(carry: tuple[Array, Array, Array]) -> Array:
        return (carry[0] < tries) & ~carry[2]

    _, point, found = jax.lax.while_loop(
        searching, attempt, (jnp.int32(0), start, jnp.bool_(False))
    )
    return jnp.where(found, point, start), found


def _divide(a: Array, b: Array) -> Array:
    """Return a / b, or 0 once the residual has vanished."""
    return jnp.where(b > 0, a / jnp.where(b > 0, b, 1), 0)
