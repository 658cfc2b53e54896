"""Train a population of agents, and store it in a run folder."""

from collections.abc import Sequence

from jaxrl.cli.launch import launch, status
from jaxrl.cli.request import read_request
from jaxrl.cli.tables import heading, print_rows, result_rows
from jaxrl.population import run


def main(argv: Sequence[str]) -> int:
    request = read_request("train", argv, __doc__)
    result = launch(run, request, ["train", *argv])
    print(heading(result, request.has_preset))
    print_rows([*result_rows(result), ("Files", result.out)])
    return status([result])
