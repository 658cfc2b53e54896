"""Monte Carlo against TD on the random walk (Sutton and Barto, example 6.2)."""

from typing import Any

import jax
import jax.numpy as jnp
from common import RUNS, many, new_figure, save

import jaxrl

env = jaxrl.make("RandomWalk")
truth = jaxrl.policy_evaluation(env, gamma=1).values


def error(policy: jaxrl.Policy) -> jax.Array:
    return jnp.sqrt(jnp.mean((policy.value(jnp.arange(5)) - truth) ** 2))


def curves(algo: Any, rates: list[float]) -> Any:
    def run(key: jax.Array, rate: jax.Array) -> jax.Array:
        learner = algo.replace(learning_rate=rate, gamma=1, initial_value=0.5)
        return jaxrl.record_episodes(learner, env, key, 1400, episodes=100, measure=error).measures

    return many(lambda key: jax.vmap(run, (None, 0))(key, jnp.array(rates))).mean(0)


figure, ax = new_figure()
for name, algo, rates, colour in [
    ("TD", jaxrl.TDPrediction(), [0.05, 0.1, 0.15], "C0"),
    (
        "Monte Carlo",
        jaxrl.MonteCarloPrediction(first_visit=False, num_steps=1),
        [0.01, 0.02, 0.04],
        "C3",
    ),
]:
    for rate, curve, style in zip(rates, curves(algo, rates), ["-", "--", ":"], strict=True):
        ax.plot(range(1, 101), curve, style, color=colour, label=f"{name}, α = {rate}")
        print(f"{name}, α = {rate}: error {curve[-1]:.3f} after 100 episodes")
ax.set(xlabel="Episode", ylabel="RMS error over the states", ylim=(0, 0.25))
ax.set_title(f"Random walk, mean of {RUNS:,} runs")
ax.legend(ncols=2)
save(figure)
