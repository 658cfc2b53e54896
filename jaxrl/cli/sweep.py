"""Train many settings, from a grid or drawn at random, and rank them."""

from collections.abc import Sequence

from jaxrl.cli.launch import launch, status
from jaxrl.cli.request import read_request
from jaxrl.cli.tables import heading, print_ranking, print_rows, result_rows
from jaxrl.population import run


def main(argv: Sequence[str]) -> int:
    request = read_request("sweep", argv, __doc__)
    result = launch(run, request, ["sweep", *argv])
    print(heading(result, request.has_preset))
    print_rows([*result_rows(result), ("Files", result.out)])
    if len(result.settings) > 1:
        print_ranking(result)
    return status([result])
