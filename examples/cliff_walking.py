"""SARSA against Q-learning on the cliff (Sutton and Barto, example 6.6)."""

from functools import partial

from common import RUNS, many, new_figure, save

import jaxrl

env = jaxrl.make("CliffWalking", max_steps_in_episode=10_000)
figure, ax = new_figure()
for name, method in [("SARSA", jaxrl.SARSA), ("Q-learning", jaxrl.QLearning)]:
    algo = method(learning_rate=0.5, gamma=1, epsilon_start=0.1, epsilon_end=0.1)
    record = many(partial(jaxrl.record_episodes, algo, env, total_steps=25_000, episodes=500))
    ax.plot(range(1, 501), record.returns.mean(0), label=name)
    print(f"{name}: return {record.returns[:, 400:].mean():.1f} in episodes 401 to 500")
ax.axhline(-13, color="grey", linestyle=":", label="Optimal, without exploring")
ax.set(xlabel="Episode", ylabel="Return while exploring", ylim=(-100, 0))
ax.set_title(f"Cliff walking, mean of {RUNS:,} runs")
ax.legend(loc="lower right")
save(figure)
