"""Learning an outside environment's spaces from what it returns, and explaining its errors."""

import contextlib
import functools
import math
import numbers
import operator
import traceback
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.errors import JaxrlError, brief
from jaxrl.core.fingerprints import is_users_file
from jaxrl.core.masks import find_mask, standard_mask
from jaxrl.core.spaces import (
    Box,
    Composite,
    Discrete,
    Masked,
    MultiDiscrete,
    ObservationSpace,
    Space,
    children,
    map_parts,
)
from jaxrl.core.trees import same_structure
from jaxrl.core.types import EnvState, Observation, PyTree


class Layout(NamedTuple):
    observation_space: ObservationSpace
    action_space: Space
    masked: bool
    state_dtypes: PyTree

    @classmethod
    def infer(
        cls,
        name: str,
        from_reset: tuple[EnvState, Observation],
        from_step: tuple[EnvState, Observation],
        actions: Space,
        declared: PyTree = 0,
    ) -> Self:
        """Return the layout, given the shapes that `reset` and `step` return.

        `declared` has the number of values of an observation's discrete parts, and 0 elsewhere.
        """
        dtypes = _agreed_dtypes(name, "observation", from_reset[1], from_step[1])
        obs = jax.tree.map(lambda x, d: jax.ShapeDtypeStruct(x.shape, d), from_step[1], dtypes)
        obs, mask = find_mask(obs)
        if not jax.tree.leaves(obs):
            raise JaxrlError(f"{name}'s observation holds no array.")
        if mask is not None:
            if isinstance(actions, MultiDiscrete):
                actions = actions.replace(joint=mask.shape == actions.sizes)
            jax.eval_shape(lambda given: standard_mask(given, actions), mask)
        dtypes = _agreed_dtypes(name, "state", from_reset[0], from_step[0])
        return cls(_observation_space(obs, declared), actions, mask is not None, dtypes)

    def cast(self, state: EnvState, raw: Observation) -> tuple[EnvState, Observation]:
        """Return a state and an observation in the dtypes and form that they always have."""
        obs, mask = find_mask(raw)
        obs = map_parts(
            lambda s, x: jnp.asarray(x, s.dtype).reshape(s.shape), self.observation_space, obs
        )
        obs = Masked(obs, standard_mask(mask, self.action_space)) if self.masked else obs
        return jax.tree.map(_as_dtype, state, self.state_dtypes), obs

    def is_declared(self, raw: Observation) -> Array | bool:
        """Return whether each discrete part of an observation is one of its declared values."""

        def inside(space: Box | Discrete, x: Array) -> Array | None:
            if not isinstance(space, Discrete):
                return None
            x = jnp.asarray(x).reshape(())
            return (x >= 0) & (x < space.n) & (x == x.astype(jnp.int32))

        parts = jax.tree.leaves(map_parts(inside, self.observation_space, find_mask(raw)[0]))
        return functools.reduce(operator.and_, parts, True)


def with_bounds(space: Box, low: PyTree, high: PyTree) -> Box:
    """Return an action space with a bound of its own for each dimension."""
    with jax.ensure_compile_time_eval():  # Known bounds can then be checked under jit.
        low, high = (jnp.broadcast_to(jnp.asarray(x, "float32"), space.shape) for x in (low, high))
    return space.replace(low=low, high=high)


def numeric_info(info: object) -> dict[str, PyTree]:
    """Return the entries of an environment's `info` that can pass through `jit`."""
    numeric = numbers.Number | np.bool_ | np.ndarray | Array
    return {
        name: entry
        for name, entry in (info.items() if isinstance(info, dict) else ())
        if isinstance(name, str) and all(isinstance(x, numeric) for x in jax.tree.leaves(entry))
    }


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """Within this, an error from an environment's own code becomes one that says what to do."""
    try:
        yield
    except JaxrlError:
        raise
    except Exception as error:
        raise JaxrlError(_explain(name, error)) from error


def _explain(name: str, error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if is_users_file(frame.filename)]
    frame = (theirs or frames)[-1]
    place = f"{name} fails in {frame.name} ({frame.filename}, line {frame.lineno})"
    if isinstance(error, jax.errors.ConcretizationTypeError):
        return (
            f"{place}: Python control flow (if, while, and, or, int, float) needs a value that is "
            "traced under jit. Use jnp.where, jax.lax.cond, & and |."
        )
    if isinstance(error, jax.errors.TracerArrayConversionError):
        return f"{place}: NumPy cannot read a traced value. Use jax.numpy."
    if isinstance(error, NotImplementedError):
        return f"{name} does not define {frames[-1].name}."
    if "values to unpack" in str(error) and not theirs:
        return f"{name}'s reset must return (obs, state). {brief(error)}"
    return f"{place}: {brief(error)}"


def _observation_space(obs: PyTree, declared: PyTree) -> ObservationSpace:
    """Return the space of a traced observation. One number is discrete if it is declared so."""
    if not isinstance(obs, jax.ShapeDtypeStruct):
        parts = {name: part for name, part in children(obs).items() if jax.tree.leaves(part)}
        known = declared if isinstance(declared, dict) else {}
        spaces = (_observation_space(part, known.get(name, 0)) for name, part in parts.items())
        return Composite(tuple(parts), tuple(spaces))
    if isinstance(declared, int) and declared and math.prod(obs.shape) == 1:
        return Discrete(declared)
    return Box(obs.shape, "float32" if jnp.issubdtype(obs.dtype, jnp.floating) else obs.dtype.name)


def _as_dtype(leaf: Array, dtype: np.dtype) -> Array:
    return leaf if jnp.issubdtype(dtype, jax.dtypes.prng_key) else jnp.array(leaf, dtype)


def _agreed_dtypes(name: str, what: str, from_reset: PyTree, from_step: PyTree) -> PyTree:
    if not same_structure(from_reset, from_step):
        raise JaxrlError(f"{name}'s reset and step return a {what} of different structure.")

    def agree(path: jax.tree_util.KeyPath, first: Array, later: Array) -> np.dtype:
        # A plain Python number, such as the 0 in `x=0`, takes whichever dtype it meets.
        flexible = first.weak_type or later.weak_type
        if first.shape != later.shape or (first.dtype != later.dtype and not flexible):
            kind = "shape" if first.shape != later.shape else "dtype"
            raise JaxrlError(
                f"{name}'s reset and step disagree on the {kind} of the {what}"
                f"{jax.tree_util.keystr(path)}: reset gives {getattr(first, kind)}, "
                f"and step gives {getattr(later, kind)}."
            )
        return first.dtype if first.dtype == later.dtype else jnp.result_type(first, later)

    return jax.tree.map_with_path(agree, from_reset, from_step)
