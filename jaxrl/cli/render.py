"""Animate one of a run's agents as a GIF."""

from collections.abc import Sequence

from jaxrl.cli.environments import AGENT, ENV, GREEDY, agent_of_run, healthy_agent
from jaxrl.cli.folders import OVERWRITE, check_replaceable, output_file
from jaxrl.cli.parsing import Parser
from jaxrl.cli.user_code import NETWORK, network_named
from jaxrl.core import values
from jaxrl.core.settings import Field
from jaxrl.population import load
from jaxrl.report import animation
from jaxrl.report.series import number
from jaxrl.training.evaluation import fresh_key

_FIELDS = {
    "agent": AGENT,
    "seed": Field(int, 0, "The seed of the episode."),
    "greedy": GREEDY,
    "max_steps": Field(int, 1000, "Cut a longer episode off here."),
    "env": ENV,
    "network": NETWORK,
    "out": Field(str, None, "The file. By default, agent-N.gif in the run folder."),
    "overwrite": OVERWRITE,
}


def main(argv: Sequence[str]) -> int:
    parser = Parser("render", __doc__)
    parser.add_argument("folder", metavar="DIR", help="The run folder.")
    parser.add_env_params()
    parser.add_fields("options", _FIELDS, {})
    flags = parser.read(argv)
    index, seed, greedy, max_steps, name, network, out, overwrite = parser.values(flags, _FIELDS)
    result = load(flags["folder"], network_named(network))
    agent = agent_of_run(result, healthy_agent(result, index), name, flags.get("env_params"))
    file = output_file(out, [flags["folder"]], f"agent-{agent.number}.gif")
    check_replaceable(file, animation.SIGNATURE, overwrite)
    key = fresh_key(values.seed(seed), 0)
    greedy = result.config["eval_greedy"] if greedy is None else greedy
    score, steps = animation.render(
        agent.policy, agent.env, file, key, greedy=greedy, max_steps=max_steps
    )
    who = f"Agent {agent.number}"
    if index is None and result.returns.size > 1:
        who += f", the best of {result.returns.size:,},"
    print(f"{who} got {number(float(score))} in {steps:,} steps: {file}")
    return 0
