"""List the algorithms, environments and presets, or one environment's parameters."""

from collections.abc import Sequence

from jaxrl.algorithms import ALGORITHMS
from jaxrl.cli.environments import build_env
from jaxrl.cli.parsing import Parser
from jaxrl.cli.tables import print_rows
from jaxrl.core.values import show
from jaxrl.envs import environment_ids
from jaxrl.presets import presets_of


def main(argv: Sequence[str]) -> int:
    parser = Parser("list", __doc__)
    parser.add_argument("env", nargs="?", metavar="ENV", help="Show this one's parameters.")
    if name := parser.read(argv).get("env"):
        env = build_env(name, {})
        spec = env.spec
        print(f"{env.name}: observations {spec.observation_space}, actions {spec.action_space}")
        print_rows((key, show(value)) for key, value in env.params.items())
        return 0
    print("Algorithms (`jaxrl train NAME --help` shows the settings)")
    print_rows((name, (cls.__doc__ or "").partition("\n")[0]) for name, cls in ALGORITHMS.items())
    print("\nEnvironments, and the algorithms that have a preset for each")
    presets = {name: presets_of(name) for name in ALGORITHMS}
    print_rows(
        (env, ", ".join(name for name in ALGORITHMS if env in presets[name]))
        for env in environment_ids()
    )
    return 0
