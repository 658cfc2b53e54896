"""Wrappers as people write them: `Old` ones for gymnax's five-value step, the rest for six."""

import functools

import jax
import jax.numpy as jnp
from gymnax.wrappers.purerl import GymnaxWrapper

jitted = functools.partial(jax.jit, static_argnums=0)


class Seen(GymnaxWrapper):
    """Changes observations, and passes `info` on as it is."""

    def __init__(self, env, change):
        super().__init__(env)
        self.change = change

    @jitted
    def reset(self, key, params=None):
        obs, state = self._env.reset(key, params)
        return self.change(obs), state

    @jitted
    def step(self, key, state, action, params=None):
        obs, *rest = self._env.step(key, state, action, params)
        return self.change(obs), *rest


class OldSeen(Seen):
    def step(self, key, state, action, params=None):
        obs, state, reward, done, _ = self._env.step(key, state, action, params)
        return self.change(obs), state, reward, done, {}


class Bonus(GymnaxWrapper):
    """Pays for any ending, and turns the action round."""

    def step(self, key, state, action, params=None):
        obs, state, reward, terminated, truncated, info = self._env.step(
            key, state, 1 - action, params
        )
        return obs, state, reward + 5 * (terminated | truncated), terminated, truncated, info


class OldPair(GymnaxWrapper):
    """Shows the last two observations, and starts afresh after an ending."""

    def reset(self, key, params=None):
        obs, state = self._env.reset(key, params)
        return jnp.stack([obs, obs]), (state, obs)

    def step(self, key, state, action, params=None):
        obs, inner, reward, done, info = self._env.step(key, state[0], action, params)
        return jnp.stack([jnp.where(done, obs, state[1]), obs]), (inner, obs), reward, done, info


class Fading(GymnaxWrapper):
    """Divides rewards by a count that runs on from one episode to the next."""

    def reset(self, key, params=None):
        obs, state = self._env.reset(key, params)
        return obs, (state, 1)

    def step(self, key, state, action, params=None):
        obs, inner, reward, terminated, truncated, info = self._env.step(
            key, state[0], action, params
        )
        return obs, (inner, state[1] + 1), reward / state[1], terminated, truncated, info


class Trial(Fading):
    """Joins episodes into one of seven steps, which it resets itself."""

    def step(self, key, state, action, params=None):
        obs, inner, reward, _, _, info = self._env.step(key, state[0], action, params)
        over, info = state[1] == 7, info | {"final_observation": obs}
        obs, state = jax.lax.cond(
            over, lambda: self.reset(key, params), lambda: (obs, (inner, state[1] + 1))
        )
        return obs, state, reward, False, over, info


class Batched(GymnaxWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.reset = jax.vmap(env.reset, (0, None))
        self.step = jax.vmap(env.step, (0, 0, 0, None))


class Unheard(GymnaxWrapper):
    def step_env(self, key, state, action, params):
        return self._env.step_env(key, state, 1 - action, params)
