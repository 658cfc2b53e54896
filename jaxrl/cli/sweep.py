"""Train many settings, from a grid or drawn at random, and rank them."""

from collections.abc import Sequence

from jaxrl.cli import train


def main(argv: Sequence[str]) -> int:
    return train.main(argv, "sweep", __doc__)
