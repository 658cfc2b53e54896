"""Print and draw a grid task's optimal values and policy, alone or beside a trained agent."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxrl.cli.environments import agent_of_run, build_env
from jaxrl.cli.folders import new_folder
from jaxrl.cli.parsing import Parser
from jaxrl.cli.tables import print_rows
from jaxrl.cli.user_code import NETWORK, network_named
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import local_path, write_atomically
from jaxrl.core.settings import Field
from jaxrl.envs import suite_of
from jaxrl.planning import table_of
from jaxrl.population import load, stored
from jaxrl.report.grid_maps import format_value, grid_maps

_FIELDS = {
    "gamma": Field(float, None, "The discount. By default the agent's, else 1, or 0.9 if endless."),
    "agent": Field(int, 0, "Which of a run's agents to draw, counting from 0."),
    "network": NETWORK,
    "out": Field(str, None, "The folder for the images. By default, a new one under runs/."),
}


def main(argv: Sequence[str]) -> int:
    parser = Parser("solve", __doc__)
    parser.add_argument("task", metavar="ENV|DIR", help="A grid task's id, or a run folder.")
    parser.add_env_params()
    parser.add_fields("options", _FIELDS, {})
    flags = parser.read(argv)
    gamma, agent, network, out = parser.values(flags, _FIELDS)
    task, params, policy = flags["task"], flags.get("env_params", {}), None
    if Path(task, stored.CONFIG).is_file() or (
        "/" in task and ":" not in task and not suite_of(task)
    ):
        result = load(task, network_named(network))
        if not result.config["env_is_built_in"]:
            raise JaxrlError(f"This run used your own {result.config['env']}, which has no grid.")
        _, policy, env, own_gamma = agent_of_run(result, agent, None, params)
        gamma = own_gamma if gamma is None else gamma
    else:
        env = build_env(task, params)
    out = local_path(out) if out else new_folder(f"solve-{env.name}")
    files = {"values": out / "values.png", "arrows": out / "policy.png"}
    for file in files.values():
        if file.exists():
            raise JaxrlError(f"{file} exists already. Remove it, or choose another --out.")

    maps = grid_maps(env, gamma, policy)
    for grid_map in maps:
        if grid_map.labelled:
            print(f"{grid_map.title}\n\n{grid_map.value_text()}\n\n{grid_map.arrow_text()}\n")
    from jaxrl.report.grid_pictures import figure

    for layer, file in files.items():
        picture = figure(maps, values=layer == "values", arrows=layer == "arrows")
        write_atomically(file, picture.to_bytes("png"))
    mdp, optimum = table_of(env), maps[0].values
    rows = [
        (
            "Start value",
            format_value(optimum[mdp.start_states] @ np.asarray(mdp.start_probabilities)),
        )
    ]
    if missing := int((~np.isfinite(optimum)).sum()):
        rows.append(
            ("No value", f"in {missing:,} states, whose rewards never stop. Try --gamma 0.99.")
        )
    print_rows([*rows, ("Images", ", ".join(map(str, files.values())))])
    return 0
