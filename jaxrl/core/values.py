"""Checks on single values. Each returns the value in its plain Python form, or raises."""

import dataclasses
import math
import numbers
from typing import Any

import flax.linen
import jax
import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.core.trees import is_key
from jaxrl.core.types import Keywords, PyTree


def whole(name: str, value: object, low: float = 1, high: float = math.inf) -> int:
    """Return `value` as an int. A float that is whole, such as `1e6`, counts."""
    if isinstance(value, jax.core.Tracer):
        raise JaxrlError(f"{name} fixes a shape, so it cannot be traced by jit or vmap.")
    value = _unwrap(value)
    if not _is_number(value) or not math.isfinite(value) or value != int(value):
        raise JaxrlError(f"{name} must be a whole number, not {value!r}.")
    _check_range(name, int(value), low, high)
    return int(value)


def real(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> Any:
    """Return `value` as a float. Arrays stay arrays, and traced values pass unchecked."""
    if isinstance(value, jax.core.Tracer):
        return value if value.dtype.kind == "f" else value.astype(np.float32)
    if isinstance(value, np.ndarray | jax.Array) and value.ndim:
        for element in np.unique(np.asarray(value)):
            real(name, element, low, high)
        return value.astype(np.float32)
    value = _unwrap(value)
    if not _is_number(value) or math.isnan(value):
        raise JaxrlError(f"{name} must be a number, not {value!r}.")
    _check_range(name, value, low, high)
    return float(value)


def scalar(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> Any:
    """Return `value` as one float, which may be traced."""
    if getattr(value, "ndim", 0):
        raise JaxrlError(f"{name} is an array. To try several values, use sweep= or jax.vmap.")
    return real(name, value, low, high)


def seed(value: object) -> int:
    return whole("seed", value, 0, 2**32 - 1)


def flag(name: str, value: object) -> bool:
    """Return `value` as a bool."""
    value = _unwrap(value)
    if not isinstance(value, int) or value not in (0, 1):
        raise JaxrlError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def key(key: PyTree) -> None:
    """Raise unless this is one random key, typed or raw."""
    typed = isinstance(key, jax.Array) and is_key(key)
    if not typed and getattr(key, "dtype", None) != np.uint32:
        raise JaxrlError(f"key must be a JAX key, such as jax.random.key(0), not {key!r}.")
    if key.ndim != (0 if typed else 1):
        raise JaxrlError(
            f"key must be one key, not an array of shape {key.shape}. For many, use "
            "jaxrl.parallel or jax.vmap."
        )


def show(value: object) -> str:
    """Return a value as it would be typed.

    >>> show((64, 64)), show(True), show(3e-4)
    ('[64,64]', 'true', '0.0003')
    """
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return f"[{','.join(map(show, value))}]"
    if callable(value) or isinstance(value, tuple) or dataclasses.is_dataclass(value):
        return f"<{describe(value)}>"
    return str(value).lower() if isinstance(value, bool) else str(value)


def describe(code: object) -> str:
    """Return a user's object in words that are the same in every process."""
    if type(code).__name__ in ("Scheduled", "Range"):
        return str(code)
    if dataclasses.is_dataclass(code) and not isinstance(code, type):
        fields = ", ".join(f"{name}={describe(value)}" for name, value in own_fields(code).items())
        return f"{type(code).__name__}({fields})"
    if isinstance(code, list | tuple) and not hasattr(code, "_fields"):
        return f"[{', '.join(map(describe, code))}]"
    is_plain = isinstance(code, numbers.Number | str | None)
    return repr(code) if is_plain else getattr(code, "__name__", type(code).__name__)


def own_fields(instance: Any) -> Keywords:
    """Return a dataclass's values by name, less the two that Flax adds to every module."""
    added = ("parent", "name") if isinstance(instance, flax.linen.Module) else ()
    names = (field.name for field in dataclasses.fields(instance))
    return {name: getattr(instance, name) for name in names if name not in added}


def _unwrap(value: object) -> Any:
    if not isinstance(value, np.generic | np.ndarray | jax.Array) or value.ndim:
        return value
    # A float32 stands for its shortest spelling, so that rounding takes none out of its range.
    return float(str(np.float32(value))) if value.dtype == np.float32 else value.item()


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        bounds = f"at least {low:,}" if high == math.inf else f"between {low:,} and {high:,}"
        shown = "infinite" if math.isinf(value) else f"{value:,}"
        raise JaxrlError(f"{name} must be {bounds}, not {shown}.")
