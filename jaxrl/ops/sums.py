"""Adding up many float32 numbers without losing the small ones."""

from typing import Any

import jax
import jax.numpy as jnp

LONG_SUM = 1000  # A plain sum of up to this many terms keeps about five digits.


def add_exactly(total: Any, term: Any, rounding: Any) -> tuple[Any, Any]:
    """Return `total + term`, and what rounding lost, to be passed back next time (Kahan, 1965).

    All three are trees of one structure. If `rounding` is None, the sum is a plain one.

    >>> total, rounding = jnp.float32(2**24), jnp.float32(0)
    >>> for _ in range(4):
    ...     total, rounding = add_exactly(total, 1.0, rounding)
    >>> int(total) - 2**24
    4
    """
    if rounding is None:
        return jax.tree.map(jnp.add, total, term), None
    owed = jax.tree.map(jnp.add, term, rounding)
    new = jax.tree.map(jnp.add, total, owed)
    lost = jax.tree.map(
        lambda o, n, t: jnp.where(jnp.isfinite(n), o - (n - t), 0), owed, new, total
    )
    return new, lost
