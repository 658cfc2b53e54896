"""The command that plans."""

from pathlib import Path

import numpy as np

from jaxrl.cli.finished import USER_CODE, load_run
from jaxrl.cli.parsing import Parser
from jaxrl.cli.tables import print_rows
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import local_path, new_folder, write_atomically
from jaxrl.core.settings import Field
from jaxrl.envs import make, suite_of
from jaxrl.planning import table_of
from jaxrl.report.grid_maps import format_value, grid_maps
from jaxrl.runs.analysis.agents import agent_of
from jaxrl.runs.storage.files import CONFIG
from jaxrl.tuning.config.values import env_source

_FIELDS = {
    "gamma": Field(float, None, "The discount. By default the agent's, else 1, or 0.9 if endless."),
    "agent": Field(int, 0, "Which of a run's agents to draw, counting from 0."),
    "out": Field(str, None, "The folder for the images. By default, a new one under runs/."),
}


def solve(parser: Parser) -> int:
    """Print and draw a grid task's optimal values and policy, alone or beside a trained agent."""
    parser.add_argument("task", metavar="ENV|DIR", help="A grid task's id, or a run folder.")
    parser.add_env_params()
    parser.add_fields("options", _FIELDS | USER_CODE)
    args = parser.read_values()
    task, gamma, out, policy = args.task, args.gamma, args.out, None
    looks_like_a_path = "/" in task and ":" not in task and not suite_of(task)
    if looks_like_a_path or Path(task, CONFIG).is_file():
        result = load_run(task, args)
        if not result.config["env_is_built_in"]:
            raise JaxrlError(f"This run used your own {result.config['env']}, which has no grid.")
        _, policy, env, own_gamma = agent_of(result, args.agent, env_params=args.env_params)
        gamma = own_gamma if gamma is None else gamma
    else:
        env = make(env_source(task), **args.env_params)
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
    start = optimum[mdp.start_states] @ np.asarray(mdp.start_probabilities)
    rows = [("Start value", format_value(start))]
    if missing := int((~np.isfinite(optimum)).sum()):
        advice = f"in {missing:,} states, whose rewards never stop. Try --gamma 0.99."
        rows.append(("No value", advice))
    print_rows([*rows, ("Images", ", ".join(map(str, files.values())))])
    return 0
