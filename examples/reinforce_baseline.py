"""REINFORCE with and without a baseline, on the short corridor (Sutton and Barto, figure 13.2)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import RUNS, many, new_figure, save

import jaxrl


class StartsLeft(jaxrl.REINFORCE):
    """The uniform policy is nearly optimal here, so learning starts from P(right) = 0.05."""

    def init(self, key: jax.Array, spec: Any) -> Any:
        state = super().init(key, spec)
        state.policy.params["actor"]["output"]["bias"] = jnp.log(jnp.array([0.95, 0.05]))
        return state


env = jaxrl.make("ShortCorridor", max_steps_in_episode=300)
figure, (left, right) = new_figure(2)
for name, baseline in [("Without a baseline", False), ("With a baseline", True)]:
    algo = StartsLeft(
        baseline=baseline, gamma=1, hidden_sizes=(), num_envs=1, num_steps=100, learning_rate=0.03
    )
    chance = partial(jaxrl.record_episodes, measure=lambda policy: policy.probabilities(0)[1])
    record = many(partial(chance, algo, env, total_steps=20_000, episodes=600))
    episodes = np.arange(1, 601)
    left.plot(episodes, np.nanmean(record.returns, 0), label=name)
    low, middle, high = np.nanpercentile(record.measures, [10, 50, 90], axis=0)
    right.plot(episodes, middle)
    right.fill_between(episodes, low, high, alpha=0.25)
    print(f"{name}: P(right) {middle[-1]:.3f}, 80% within {low[-1]:.3f} to {high[-1]:.3f}")
left.axhline(-11.657, color="grey", linestyle=":", label="Optimal")
right.axhline(2 - 2**0.5, color="grey", linestyle=":")
left.set(xlabel="Episode", ylabel="Mean return")
right.set(xlabel="Episode", ylabel="P(right): median, and 10th to 90th centile", ylim=(0, 1))
left.legend(loc="lower right")
figure.suptitle(f"Short corridor, {RUNS:,} runs")
save(figure)
