"""Simulators for tests. Workers import this file, so it imports no JAX."""

import json
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes its step count, in one array that all copies share, and pays `price` for action 1.

    With `log`, it writes down each call. With `fault`, it fails once that file exists.
    """

    observation_space, action_space = spaces.Box(0, 100, (1,), np.float64), spaces.Discrete(2)
    shared = np.zeros(1)

    def __init__(self, length=5, price=1.0, ending="terminated", log="", fault="", megabytes=0):
        self.length, self.price, self.ending, self.log = length, price, ending, log
        self.fault, self.ballast = fault, np.ones(megabytes * 125_000)

    def note(self, *words):
        if self.log:
            with open(self.log, "a") as file:
                file.write(json.dumps([os.getpid(), *words]) + "\n")

    def observe(self):
        self.shared[0] = self.time
        return self.shared

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.note("reset", seed)
        return self.observe(), {}

    def step(self, action):
        assert self.time < self.length and self.action_space.contains(action)
        if self.fault and Path(self.fault).exists():
            self.fail(Path(self.fault).read_text())
        self.time += 1
        self.note("step", self.time)
        is_over = self.time == self.length
        info = {"noise": self.np_random.random(), "text": "left out", "a": {"b": self.time}}
        info |= {"is_success": action == 1} if is_over else {}
        ends = (is_over and self.ending == kind for kind in ("terminated", "truncated"))
        return self.observe(), self.price * action, *ends, info

    def fail(self, how):
        if how == "raises":
            raise KeyError("valve")
        if how == "dies":
            os.abort()
        if how == "hangs until Ctrl-C":
            os.kill(os.getppid(), 2)
        time.sleep(600)

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.full((200, 200, 3), 40 * self.time, np.uint8)


class Echo(gymnasium.Env):
    """Checks each action, and gives random observations."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        numbers = spaces.flatten(self.action_space, action)
        assert numbers.dtype == spaces.flatten_space(self.action_space).dtype
        assert getattr(action, "dtype", None) == self.action_space.dtype
        return self.observation_space.sample(), np.ones(1), False, False, {"first": numbers[0]}


class Bandit(gymnasium.Env):
    """One state and a reward of 1, whatever the action. Time runs out after five steps."""

    observation_space = spaces.Discrete(1, start=3)

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-2, 2, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 3, {}

    def step(self, action):
        return 3, 1, False, False, {}
