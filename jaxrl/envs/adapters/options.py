"""The keywords that go to an outside environment's constructor."""

import contextlib
from collections.abc import Container, Hashable, Iterator

import jax
import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.core.types import Keywords

Options = tuple[tuple[str, Hashable], ...]


def frozen(keywords: Keywords, leave_out: Container[str]) -> Options:
    """Return keywords in a form that can key a cache."""
    return tuple(sorted((n, hashable(v)) for n, v in keywords.items() if n not in leave_out))


def hashable(value: Hashable | list) -> Hashable:
    return tuple(map(hashable, value)) if isinstance(value, list) else value


def is_plain(value: object) -> bool:
    """Return whether a value can be stored with a run, and the environment built again from it."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    return isinstance(value, bool | int | float | str | np.number | None)


@contextlib.contextmanager
def building(name: str, options: Options) -> Iterator[None]:
    """Within this, arrays are concrete even under `jit`, and an error names the options."""
    try:
        with jax.ensure_compile_time_eval():
            yield
    except JaxrlError:
        raise
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise JaxrlError(f"Cannot build {name} with {dict(options)}: {error}") from error
