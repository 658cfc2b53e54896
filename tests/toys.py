"""Tiny gymnax environments, each isolating one thing that a learner must get right."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

import jaxrl


@struct.dataclass
class State:
    time: int
    x: float


@struct.dataclass
class Params:
    max_steps_in_episode: int = 5
    reward: float = 1.0


class Constant(environment.Environment):
    """One state that pays `reward` for ever. Subclasses change one hook each."""

    @property
    def default_params(self):
        return Params()

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (1,))

    def reset_env(self, key, params):
        state = State(0, self.start(key))
        return self.see(state), state

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        return self.see(state), state, self.pay(state, action, params), self.ends(state), {}

    def start(self, key):
        return jnp.float32(0)

    def see(self, state):
        return jnp.ones(1)

    def pay(self, state, action, params):
        return params.reward

    def ends(self, state):
        return False


class EndsAtLimit(Constant):
    """Terminates on the very step that also runs out of time. It observes the time."""

    def see(self, state):
        return jax.nn.one_hot(state.time, 6)

    def ends(self, state):
        return state.time >= 5


class PoorStart(Constant):
    """The first step pays 0, and every later one pays 1 from a state that looks different.

    At γ = 0.9 the later state is worth 10. Bootstrapping from the reset would make it less.
    """

    def see(self, state):
        return jax.nn.one_hot(jnp.minimum(state.time, 1), 2)

    def pay(self, state, action, params):
        return (state.time > 1) * params.reward


class RandomStart(Constant):
    def start(self, key):
        return jax.random.uniform(key)

    def see(self, state):
        return state.x[None]


class ShortOrLong(RandomStart):
    """Episodes last 1 or 100 steps, equally often."""

    @property
    def default_params(self):
        return Params(max_steps_in_episode=100)

    def ends(self, state):
        return state.x < 0.5


class Bandit(Constant):
    """Action 1 pays, and the episode ends."""

    def pay(self, state, action, params):
        return action * params.reward

    def ends(self, state):
        return True


class IntegerBandit(Bandit):
    def pay(self, state, action, params):
        return action


class ArrayBandit(Bandit):
    def pay(self, state, action, params):
        return jnp.reshape(action * params.reward, (1,))


class Corner(Bandit):
    """Pays most at the corner (1, -10) of a lopsided box, and NaN outside the box."""

    low, high = (0.0, -10.0), (1.0, 30.0)

    def action_space(self, params):
        return spaces.Box(jnp.array(self.low), jnp.array(self.high), (2,))

    def pay(self, state, action, params):
        inside = ((action >= jnp.array(self.low)) & (action <= jnp.array(self.high))).all()
        return jnp.where(inside, params.reward * (action[0] - action[1] / 40), jnp.nan)


class Poisoned(Constant):
    """Pays NaN on the third step of an episode if `reward` is negative."""

    def pay(self, state, action, params):
        return jnp.where((params.reward < 0) & (state.time == 3), jnp.nan, params.reward)


class Body(NamedTuple):
    speed: jax.Array
    gear: jax.Array


class Parts(Bandit):
    """Three bits show in an image, a vector and a discrete value. They pay 1, 2 and 4."""

    def observation_space(self, params):
        return spaces.Dict({"body": spaces.Dict({"gear": spaces.Discrete(3)})})

    def start(self, key):
        return jax.random.bernoulli(key, shape=(3,)).astype(jnp.int32)

    def see(self, state):
        image = jnp.zeros((5, 5, 1), jnp.uint8).at[2, 4 * state.x[0]].set(255)
        return {"image": image, "body": Body(jnp.array([100.0 * state.x[1], 7.0]), 2 * state.x[2])}

    def pay(self, state, action, params):
        return state.x @ jnp.array([1, 2, 4])


class Lock(Constant):
    """Two dials, of 3 and 4 places, pay their sum. A forbidden setting pays NaN.

    The mask forbids either place 3 of the second dial and place 2 of the first, or only the two
    together. If the task never ends, it forbids only place 2 of the second.
    """

    def __init__(self, joint, ends=True):
        self.joint, self.once = joint, ends
        self.dials = np.arange(3) < (2 if ends else 3), np.arange(4) != (3 if ends else 2)
        self.allowed = np.add.outer(range(3), range(4)) < 5 if joint else np.outer(*self.dials)

    def action_space(self, params):
        return spaces.Tuple([spaces.Discrete(3), spaces.Discrete(4)])

    def see(self, state):
        mask = self.allowed if self.joint else np.concatenate(self.dials)
        return {"x": jnp.ones(1), "action_mask": jnp.asarray(mask)}

    def pay(self, state, action, params):
        return jnp.where(jnp.asarray(self.allowed)[*action], action.sum(), jnp.nan)

    def ends(self, state):
        return self.once


squash = jnp.tanh


class Torso(nn.Module):
    width: int = 8

    @nn.compact
    def __call__(self, obs):
        return squash(nn.Dense(self.width)(obs))


class Shop(jaxrl.Environment):
    """Four steps. Action 1 pays `price`, and `info` has the time and whether that was taken."""

    price: float = 1.0

    @property
    def spec(self):
        return jaxrl.Spec(jaxrl.Discrete(5), jaxrl.Discrete(2), max_steps_in_episode=4)

    def reset(self, key):
        return 0, 0

    def step(self, time, action, key):
        info = {"time": time + 1, "sale": {"made": action == 1}, "ledger": jnp.zeros(3)}
        return time + 1, jaxrl.Outcome(time + 1, self.price * action, False, False, info)
