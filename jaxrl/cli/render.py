"""Animate one of a run's agents as a GIF."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from jaxrl.cli.environments import ENV, agent_of_run
from jaxrl.cli.folders import OVERWRITE, check_replaceable
from jaxrl.cli.parsing import Parser
from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.settings import Field
from jaxrl.population import load
from jaxrl.report import animation
from jaxrl.report.series import number

_FIELDS = {
    "agent": Field(
        int, None, "Which agent, counting from 0. By default, the one that scored best."
    ),
    "seed": Field(int, 0, "The seed of the episode."),
    "greedy": Field(bool, None, "Act greedily; --no-greedy samples. By default, as the run did."),
    "max_steps": Field(int, 1000, "Cut a longer episode off here."),
    "env": ENV,
    "out": Field(str, None, "The file. By default, agent-N.gif in the run folder."),
    "overwrite": OVERWRITE,
}


def main(argv: Sequence[str]) -> int:
    parser = Parser("render", __doc__)
    parser.add_argument("folder", metavar="DIR", help="The run folder.")
    parser.add_env_params()
    parser.add_fields("options", _FIELDS, {})
    flags = parser.read(argv)
    index, seed, greedy, max_steps, name, out, overwrite = parser.values(flags, _FIELDS)
    result = load(flags["folder"])
    chosen = np.nan_to_num(result.returns, nan=-np.inf).argmax() if index is None else index
    agent = agent_of_run(result, chosen, name, flags.get("env_params"))
    if result.diverged.flat[agent.number]:
        raise JaxrlError(f"Agent {agent.number} diverged, so it has no policy to show.")
    file = Path(out or Path(flags["folder"], f"agent-{agent.number}.gif")).expanduser()
    if file.suffix.lower() != ".gif":
        raise JaxrlError(f"--out must name a .gif file, not {file}.")
    check_replaceable(file, animation.SIGNATURE, overwrite)
    key = jax.random.key(values.whole("seed", seed, 0, 2**32 - 1))
    greedy = result.config["eval_greedy"] if greedy is None else greedy
    score, steps = animation.render(
        agent.policy, agent.env, file, key, greedy=greedy, max_steps=max_steps
    )
    who = f"Agent {agent.number}" + f", the best of {result.returns.size:,}," * (
        index is None and result.returns.size > 1
    )
    print(f"{who} got {number(float(score))} in {steps:,} steps: {file}")
    return 0
