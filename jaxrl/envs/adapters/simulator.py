"""A simulator outside JAX, behind `Environment`. Its state is a handle on a copy in a worker."""

import ast
import dataclasses
import functools
import sys
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.core import trees
from jaxrl.core.environment import Outcome
from jaxrl.core.errors import JaxrlError, is_users_file
from jaxrl.core.fingerprints import digest, users_source
from jaxrl.core.protocols import Transition
from jaxrl.core.spaces import (
    NO_TIME_LIMIT,
    Box,
    Composite,
    Discrete,
    MultiDiscrete,
    ObservationSpace,
    Space,
    Spec,
    children,
)
from jaxrl.core.types import Keywords, Observation, PyTree
from jaxrl.envs.adapters.layout import with_bounds
from jaxrl.envs.task import FINITE, LIMIT, Dynamics
from jaxrl.simulators import calls
from jaxrl.simulators.calls import Handle
from jaxrl.simulators.pool import pool
from jaxrl.simulators.processes import Blueprint, is_users_module

_NOT_PARAMETERS = "render_mode", "frame_stack", LIMIT, FINITE


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """What `make` was given, apart from the parameters."""

    blueprint: Blueprint
    info_names: tuple[str, ...] | None
    code: str  # A hash of the user's own code. It is empty if a name builds the simulator.
    built: dict[str, "Built"] = dataclasses.field(default_factory=dict)

    def build(self, options: Keywords) -> "Built":
        """Return the simulator with some parameters. Each combination is tried once."""
        if (key := repr(sorted(options.items()))) not in self.built:
            blueprint = dataclasses.replace(self.blueprint, options=options)
            facts = pool.probe(blueprint, self.info_names)
            name = blueprint.name if "/" in blueprint.name else facts["name"]
            blueprint = dataclasses.replace(blueprint, name=name, layout=facts["layout"])
            self.built[key] = Built(self, blueprint, facts, self._code_of(facts))
        return self.built[key]

    def _code_of(self, facts: Keywords) -> str:
        """Return `code`, with whatever of the user's the simulator reached only as it was built."""
        if not self.code:
            return ""
        import gymnasium

        files = [] if self.blueprint.in_process else filter(is_users_file, facts["files"])
        texts = [ast.unparse(ast.parse(Path(file).read_bytes())) for file in files]
        spec = gymnasium.registry.get(facts["name"])
        return digest([self.code, texts, users_source({"spec": spec and resolved(spec)})])


def resolved(spec: Any) -> Any:
    """Return a registered spec with the user's class in place of its name, if that is loaded."""
    module, _, name = str(spec.entry_point).partition(":")
    is_own = module == "__main__" or is_users_module(sys.modules.get(module))
    found = getattr(sys.modules[module], name, None) if is_own else None
    return dataclasses.replace(spec, entry_point=found) if found else spec


@dataclasses.dataclass(frozen=True, eq=False)
class Built:
    source: Source
    blueprint: Blueprint
    facts: Keywords
    code: str

    @functools.cached_property
    def spec(self) -> Spec:
        from jaxrl.simulators import spaces

        def observed(part: Any) -> ObservationSpace:
            if (dtype := spaces.observed_dtype(part)) == "int32":
                return Discrete(int(part.n))
            return Box(part.shape, dtype)

        space = self.facts["observation_space"]
        observations = _composed(spaces.nested(space, map(observed, spaces.parts(space))))
        actions = spaces.Actions(self.facts["action_space"])
        if not actions.is_discrete:
            low, high = actions.bounds
            own: Space = with_bounds(Box(low.shape), low.astype("float32"), high.astype("float32"))
        else:
            is_one = actions.space.shape == ()
            own = Discrete(*actions.sizes) if is_one else MultiDiscrete(actions.sizes)
        return Spec(observations, own, self.facts["time_limit"] or NO_TIME_LIMIT)


def _composed(parts: PyTree) -> ObservationSpace:
    if not isinstance(parts, dict | tuple):
        return parts
    named = children(parts)
    return Composite(tuple(named), tuple(map(_composed, named.values())))


class Simulator(Dynamics):
    built: Built = struct.field(pytree_node=False)

    @property
    def blueprint(self) -> Blueprint:
        return self.built.blueprint

    @property
    def name(self) -> str:
        return self.blueprint.name

    @property
    def spec(self) -> Spec:
        return self.built.spec.replace(max_steps_in_episode=NO_TIME_LIMIT)

    @property
    def stacked_frames(self) -> tuple[int, int]:
        """The frames that the simulator itself stacks, along the first axis."""
        shape = getattr(self.spec.observation_space, "shape", ())
        return (self.built.facts.get("frames", 1), -len(shape)) if shape else (1, -1)

    def reset(self, key: Array) -> tuple[Handle, Observation]:
        """Open a new copy. Its seed is the key's bits, so `jax.random.key(7)` gives seed 7."""
        return self._begin("open", jnp.int32(1), key)

    def reset_again(self, handle: Handle, key: Array) -> tuple[Handle, Observation]:
        """Begin another episode in the same copy."""
        return self._begin("reset", handle.id, key)

    def _begin(self, method: str, number: Array, key: Array) -> tuple[Handle, Observation]:
        words = jax.random.key_data(key)
        seed = ((words[0] ^ words[-1]) & np.uint32(2**31 - 1)).astype(jnp.int32)
        handle = Handle(number, jnp.int32(0), seed)
        number, *parts, _ = self._call(method, handle)
        return handle._replace(id=number), self._observation(parts)

    def step(self, state: Handle, action: Array, key: Array) -> tuple[Handle, Outcome]:
        space = self.spec.action_space
        action = jnp.asarray(action, space.dtype).reshape(-1)
        if not isinstance(space, Box):  # `evaluate` reports a heuristic that strays.
            sizes = np.array(space.n if isinstance(space, Discrete) else space.sizes, "int32")
            action = action.clip(0, sizes - 1)
        number, *parts, numbers = self._call("step", state, action.view(jnp.int32))
        info = dict(zip(self.blueprint.layout.info_names, numbers[3:], strict=True))
        ends = numbers[1] != 0, numbers[2] != 0
        outcome = Outcome(self._observation(parts), numbers[0], *ends, info)
        return Handle(number, state.tick + 1, state.seed), outcome

    def close(self, handle: Handle) -> Handle:
        """Return the handle of a copy that is no more, given one of any number of them."""
        return handle._replace(id=-abs(self._call("close", handle)[0]))

    def _call(self, method: str, handle: Handle, *words: Array) -> PyTree:
        return calls.call(self.blueprint, self.built.code, method, handle, *words)

    def _observation(self, parts: list[Array]) -> Observation:
        from jaxrl.simulators import spaces

        return spaces.nested(self.blueprint.layout.observation_space, iter(parts))

    def for_learning(self, batch: Transition, info: dict[str, Array], memory: PyTree) -> Transition:
        """Return a rollout as the learner is to see it. Returns and scores do not pass through."""
        return batch

    def step_noise(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jnp.zeros(shape, bool)  # A simulator draws its own.

    def render(self, state: Handle) -> np.ndarray | None:
        return pool.frame(abs(int(state.id)), int(state.tick))

    @property
    def render_fps(self) -> float:
        return self.built.facts["fps"] or 30

    @property
    def default_params(self) -> Keywords:
        """The constructor's arguments whose defaults are numbers, flags or text."""
        return {n: v for n, v in self.built.facts["defaults"].items() if n not in _NOT_PARAMETERS}

    @property
    def params(self) -> Keywords:
        return self.default_params | self.blueprint.options

    def with_params(self, **params: PyTree) -> Self:
        if trees.is_traced(params):
            raise JaxrlError(
                f"{self.name} is a simulator outside JAX, so {', '.join(params)} cannot be traced, "
                "or drawn for each episode. Sweep it with `run`, or draw it in its own reset."
            )
        usual, given = self.default_params, self.blueprint.options | params
        given = {n: v.item() if isinstance(v, np.generic) else v for n, v in given.items()}
        changed = {n: v for n, v in given.items() if n not in usual or usual[n] != v}
        return self.replace(built=self.built.source.build(changed)) if params else self

    @property
    def recipe(self) -> Keywords | None:
        if self.built.source.code:
            return None
        names = self.built.source.info_names
        return self.params | ({} if names is None else {"info_keys": list(names)})

    @property
    def usual_time_limit(self) -> int:
        return self.built.spec.max_steps_in_episode

    def threshold(self, time_limit: int) -> float | None:
        is_usual = time_limit == self.usual_time_limit and self.params == self.default_params
        return self.built.facts["threshold"] if is_usual else None
