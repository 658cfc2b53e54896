"""Q-learning's maximisation bias, and its cure (Sutton and Barto, example 6.7)."""

from functools import partial

from common import many, new_figure, save

import jaxrl

RUNS = 10_000
env = jaxrl.make("MaximizationBias")
figure, ax = new_figure()
for name, method in [("Q-learning", jaxrl.QLearning), ("Double Q-learning", jaxrl.DoubleQLearning)]:
    algo = method(learning_rate=0.1, gamma=1, epsilon_start=0.1, epsilon_end=0.1)
    record = many(partial(jaxrl.record_episodes, algo, env, total_steps=600, episodes=300), RUNS)
    left = 100 * (record.lengths == 2).mean(0)  # Only going left takes a second step.
    ax.plot(range(1, 301), left, label=name)
    print(f"{name}: left {left.max():.0f}% at most, and {left[-1]:.0f}% in episode 300")
ax.axhline(5, color="grey", linestyle=":", label="Optimal at ε = 0.1")
ax.set(xlabel="Episode", ylabel="Left from A (%)", ylim=(0, 100))
ax.set_title(f"Maximisation bias, mean of {RUNS:,} runs")
ax.legend()
save(figure)
