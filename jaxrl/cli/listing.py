"""The command that lists names."""

from jaxrl.algorithms import ALGORITHMS
from jaxrl.cli.parsing import Parser
from jaxrl.cli.tables import print_rows
from jaxrl.core.values import show
from jaxrl.envs import SUITES, environment_ids, make
from jaxrl.networks import images
from jaxrl.presets import presets_of
from jaxrl.tuning.config.values import env_source


def list_names(parser: Parser) -> int:
    """List the algorithms, environments and presets, or one environment's parameters."""
    parser.add_argument("env", nargs="?", metavar="ENV", help="An id, or a suite such as brax.")
    if name := parser.read().get("env"):
        if suite := SUITES.get(name.lower().rstrip("/")):
            print("\n".join(f"{suite.suite}/{own}" for own in suite.names()))
            return 0
        env = make(env_source(name))
        spec = env.spec
        print(f"{env.name}: observations {spec.observation_space}, actions {spec.action_space}")
        for part, reading in images.layouts(spec.observation_space, "auto"):
            print(f"Networks read {part} as {images.WORDS[reading]} (see --image-layout)")
        print_rows((key, show(value)) for key, value in env.params.items())
        return 0
    print("Algorithms (`jaxrl train NAME --help` shows the settings)")
    print_rows((name, (cls.__doc__ or "").partition("\n")[0]) for name, cls in ALGORITHMS.items())
    print("\nEnvironments, and the algorithms that have a preset for each")
    presets = {name: presets_of(name) for name in ALGORITHMS}
    print_rows(
        (env, ", ".join(name for name in ALGORITHMS if env in presets[name]))
        for env in dict.fromkeys(
            [*environment_ids(), *(e for own in presets.values() for e in own)]
        )
    )
    print(f"\nWith their extras, more: {', '.join(f'`jaxrl list {suite}`' for suite in SUITES)}")
    return 0
