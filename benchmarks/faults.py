"""Whether a test catches each fault planted in the update rules: `python -m benchmarks.faults`."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RULES, TABLES = "tests/algorithms/test_update_rules.py", "tests/algorithms/test_tabular.py"
# The file in jaxrl/, its text, what replaces that, and the tests to run.
FAULTS = {
    "SAC's target takes the critics' mean": (
        "algorithms/continuous/sac.py",
        "next_action).min(0)",
        "next_action).mean(0)",
        RULES,
    ),
    "SAC's actor climbs the critics' mean": (
        "algorithms/continuous/sac.py",
        "(obs, action).min(0)",
        "(obs, action).mean(0)",
        RULES,
    ),
    "TD3's target takes the critics' mean": (
        "algorithms/continuous/td3.py",
        ".min(0)",
        ".mean(0)",
        RULES,
    ),
    "`double` is ignored": (
        "algorithms/value_based/dqn.py",
        "if self.double else",
        "if False else",
        RULES,
    ),
    "SAC uses one noise array twice": (
        "algorithms/continuous/sac.py",
        "batch.obs, noise.action",
        "batch.obs, noise.next_action",
        RULES,
    ),
    "SAC's target has no entropy": (
        "algorithms/continuous/sac.py",
        "next_q - temperature *",
        "next_q - 0 *",
        RULES,
    ),
    "SAC's temperature moves the wrong way": (
        "algorithms/shared/soft.py",
        "policy_loss + temperature_loss",
        "policy_loss - temperature_loss",
        "tests/algorithms/test_off_policy.py",
    ),
    "TD3's target noise is not clipped": (
        "algorithms/continuous/td3.py",
        "-limit, limit",
        "-9, 9",
        RULES,
    ),
    "TD3's target uses the online actor": (
        "algorithms/continuous/td3.py",
        "target.distribution",
        "policy.distribution",
        RULES,
    ),
    "Targets move by 1 − τ": (
        "algorithms/shared/replay.py",
        "(target_params), rate",
        "(target_params), 1 - rate",
        RULES,
    ),
    "Importance weights are dropped": (
        "algorithms/value_based/dqn.py",
        "targets, weights)",
        "targets, 1.0)",
        RULES,
    ),
    "PQN bootstraps from the mean action": (
        "algorithms/value_based/pqn.py",
        ".max(-1)",
        ".mean(-1)",
        RULES,
    ),
    "PPO's entropy bonus is a penalty": (
        "algorithms/policy_gradient/ppo.py",
        "- self.entropy_coef",
        "+ self.entropy_coef",
        RULES,
    ),
    "PPO's advantages are not standardised": (
        "algorithms/policy_gradient/ppo.py",
        "ops.standardize(samples.advantage)",
        "samples.advantage",
        RULES,
    ),
    "REINFORCE ignores its baseline": (
        "algorithms/policy_gradient/reinforce.py",
        "(returns - values)",
        "returns",
        RULES,
    ),
    "TRPO's line search ignores the KL": (
        "algorithms/policy_gradient/trpo.py",
        " & (kl(weights) <= self.max_kl)",
        "",
        "tests/algorithms/test_policy_gradients.py -k trpo",
    ),
    "GAE flows across a time limit": (
        "ops/returns.py",
        "errors, jnp.logical_or(terminated, truncated)",
        "errors, terminated",
        "tests/ops/test_returns.py",
    ),
    "Double Q-learning values with the table that chose": (
        "algorithms/tabular/double_q_learning.py",
        "tables[1 - coin,",
        "tables[coin,",
        f"{TABLES} -k bias",
    ),
    "SARSA bootstraps from the best action": (
        "algorithms/tabular/sarsa.py",
        "explorer.q_values[step.state, step.action]",
        "explorer.q_values[step.state].max(-1)",
        f"{TABLES} -k sarsa",
    ),
}


def first_failure(file: str, old: str, new: str, tests: str) -> str | None:
    """Return the test that fails in a copy of the project with one fault."""
    with tempfile.TemporaryDirectory() as copy:
        for folder in ("jaxrl", "tests", "benchmarks"):
            shutil.copytree(ROOT / folder, Path(copy, folder))
        shutil.copy(ROOT / "pyproject.toml", copy)
        source = Path(copy, "jaxrl", file)
        if source.read_text().count(old) != 1:
            sys.exit(f"{file} does not hold {old!r} once.")
        source.write_text(source.read_text().replace(old, new))
        command = [sys.executable, "-m", "pytest", "-xq", *tests.split()]
        env = os.environ | {"PYTHONPATH": copy}
        done = subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True)
    found = re.search(r"^FAILED \S+::(\w+)", done.stdout, re.MULTILINE)
    return found and found[1]


def main() -> int:
    failures = []
    for name, fault in FAULTS.items():
        failures.append(first_failure(*fault))
        print(f"{name}: {failures[-1] or 'NOT CAUGHT'}", flush=True)
    return int(None in failures)


if __name__ == "__main__":
    sys.exit(main())
