"""Optuna proposes a batch of settings, and one `run` trains them all. It needs the extra optuna."""

import optuna
from common import new_figure, save

import jaxrl

BATCHES, BATCH_SIZE, SEEDS, STEPS = 4, 8, 8, 8192

algo, env = jaxrl.preset("ppo", "CartPole-v1").algo, jaxrl.make("CartPole-v1")
optuna.logging.set_verbosity(optuna.logging.WARNING)
# The constant liar keeps the proposals of one batch apart.
sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=BATCH_SIZE, constant_liar=True)
study = optuna.create_study(direction="maximize", sampler=sampler)

for batch in range(BATCHES):
    trials = [study.ask() for _ in range(BATCH_SIZE)]
    points = [
        {
            "learning_rate": trial.suggest_float("learning_rate", 1e-4, 0.3, log=True),
            "gae_lambda": trial.suggest_float("gae_lambda", 0, 1),
        }
        for trial in trials
    ]
    # Only floats change, so every batch uses the program that the first compiled.
    result = jaxrl.run(algo, env, STEPS, num_seeds=SEEDS, seed=batch, sweep=points)
    for trial, score in zip(trials, jaxrl.stats.iqm(result.returns), strict=True):
        study.tell(trial, score)

# The best of many scores is partly luck. Fresh seeds give the honest one.
fresh = jaxrl.run(algo, env, STEPS, num_seeds=64, seed=BATCHES, sweep=[study.best_params])
score, low, high = jaxrl.stats.iqm_interval(fresh.returns[0])
print(f"{study.best_params}: {study.best_value:.0f}; afresh {score:.0f} ({low:.0f} to {high:.0f})")

figure, ax = new_figure()
rates, scores = zip(*((t.params["learning_rate"], t.value) for t in study.trials), strict=True)
dots = ax.scatter(rates, scores, c=[trial.number // BATCH_SIZE + 1 for trial in study.trials])
ax.legend(*dots.legend_elements(), title="Batch")
ax.set(xscale="log", xlabel="Learning rate", ylabel=f"IQM return after {STEPS:,} steps")
save(figure)
