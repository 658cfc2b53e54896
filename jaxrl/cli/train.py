"""Train a population of agents, and store it in a run folder."""

from collections.abc import Sequence

from jaxrl.cli.launch import launch, status
from jaxrl.cli.request import read_request
from jaxrl.cli.tables import closing_rows, heading, print_ranking, print_rows
from jaxrl.population import run


def main(argv: Sequence[str], command: str = "train", description: str | None = __doc__) -> int:
    request = read_request(command, argv, description)
    result = launch(run, request, [command, *argv])
    print(heading(result, request.has_preset))
    print_rows(closing_rows(result))
    if len(result.settings) > 1:
        print_ranking(result)
    return status([result])
