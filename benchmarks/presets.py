"""Whether the slower presets reach their scores: `python -m benchmarks.presets`."""

import sys

import jaxrl

# The algorithm, the environment, the seeds, and the share of them that must solve it.
SHARES = [
    ("ppo", "CartPole-v1", 1024, 0.95),
    ("ppo", "Maze", 32, 0.9),
    ("dqn", "Maze", 32, 0.9),
    ("dqn", "CartPole-v1", 64, 0.8),
    ("reinforce", "CartPole-v1", 32, 0.8),
    ("actor-critic", "CartPole-v1", 32, 0.8),
    ("trpo", "CartPole-v1", 32, 0.8),
]
# Likewise, with the least interquartile mean.
SCORES = [
    ("sac", "Pendulum-v1", 16, -175),
    ("td3", "Pendulum-v1", 16, -175),
    ("pqn", "CartPole-v1", 16, 475),
    ("ppo", "navix/DoorKey-5x5-v0", 32, 0.8),
]


def main() -> int:
    misses = 0
    for case in (*SHARES, *SCORES):
        algorithm, env, seeds, least = case
        algo, steps, greedy = jaxrl.preset(algorithm, env)
        result = jaxrl.run(algo, jaxrl.make(env), steps, num_seeds=seeds, eval_greedy=greedy)
        is_share = case in SHARES and result.solved is not None
        score = result.solved.mean() if is_share else jaxrl.stats.iqm(result.returns)  # type: ignore[union-attr]
        misses += score < least
        print(f"{algorithm} on {env}: {score:.4g}, against at least {least}", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
