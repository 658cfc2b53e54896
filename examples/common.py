"""What the examples share: many runs at once, and a picture."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxrl

RUNS = 1000


def many(run: Callable[[jax.Array], Any], runs: int = RUNS) -> Any:
    """Return `run(key)` for many keys, stacked, as NumPy arrays."""
    keys = jax.random.split(jax.random.key(0), runs)
    return jax.tree.map(np.asarray, jaxrl.parallel(run)(keys))


def new_figure(columns: int = 1) -> tuple[Figure, Any]:
    figure = Figure(
        figsize=(7 if columns == 1 else 4 * columns, 4.2), dpi=110, layout="constrained"
    )
    return figure, figure.subplots(1, columns)


def save(figure: Figure) -> None:
    """Write the picture to the path on the command line, or else under runs/examples/."""
    default = Path("runs/examples", Path(sys.argv[0]).stem + ".png")
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else default
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"Wrote {path}")
