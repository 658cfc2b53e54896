"""Matplotlib figures that need neither pyplot nor a display, and the look that they share."""

import io
import textwrap
import warnings
from collections.abc import Iterable
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from jaxrl.report import tidy
from jaxrl.report.stats import Estimate

SIGNATURE = b"Made by jaxrl"
COLUMNS = "figure", "series", "x", "value", "low", "high"
MAX_LINES = 8
# Okabe and Ito's colours, which colour-blind readers can tell apart, with grey for their yellow.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888"
style = matplotlib.rc_context(
    {
        "text.parse_math": False,  # A $ in a user's label is only a $.
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
)


class Figure(matplotlib.figure.Figure):
    def __init__(self, width: float, height: float, layout: Any = "constrained") -> None:
        super().__init__(figsize=(width, height), dpi=130, layout=layout)
        self.rows: list[tuple[object, ...]] = []  # What it shows, in `COLUMNS`.

    def to_bytes(self, format: str) -> bytes:
        if format == "csv":
            return tidy.to_csv(COLUMNS, self.rows)
        image, creator = io.BytesIO(), {"Creator": SIGNATURE.decode()}
        # Text stays text, in fonts that publishers accept. Fixed ids make it repeatable.
        fonts = matplotlib.rc_context(
            {"svg.fonttype": "none", "svg.hashsalt": "jaxrl", "pdf.fonttype": 42}
        )
        metadata = {"svg": creator | {"Date": None}, "pdf": creator | {"CreationDate": None}}
        with fonts, warnings.catch_warnings():
            if format == "svg":
                warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(image, format=format, bbox_inches="tight", metadata=metadata.get(format))
        return image.getvalue()

    def _repr_png_(self) -> bytes:
        """A notebook shows the figure through this."""
        return self.to_bytes("png")


def record(ax: Axes, panel: str, series: str, xs: Iterable[object], *ys: ArrayLike) -> None:
    """Note drawn values, and any low and high ends, for the figure's CSV."""
    if isinstance(ax.figure, Figure):
        for x, *values in zip(xs, *map(drawable, ys), strict=True):
            ax.figure.rows.append((panel, series, x, *values, *[None] * (3 - len(values))))


def band(ax: Axes, panel: str, label: str, xs: np.ndarray, estimate: Estimate) -> Line2D:
    """Draw a line with its interval, in a look that no other line on these axes has."""
    used = {(line.get_color(), line.get_linestyle()) for line in ax.lines}
    looks = [(colour, dashes) for dashes in ("-", "-.", ":") for colour in COLOURS]
    colour, dashes = next((look for look in looks if look not in used), looks[0])
    value, low, high = map(drawable, estimate)
    record(ax, panel, label, xs, value, low, high)
    ax.fill_between(xs, low, high, color=colour, alpha=0.18, lw=0)
    ax.grid(alpha=0.25)
    marker = "o" if np.isfinite(value).sum() < 3 else ""
    return ax.plot(xs, value, color=colour, ls=dashes, marker=marker, label=label)[0]


def legend(ax: Axes, title: str | None = None, beside: bool = True) -> None:
    """Name every line that has a label. One that starts with an underscore counts too."""
    lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    place: dict[str, Any] = dict(loc="upper left", bbox_to_anchor=(1, 1)) if beside else {}
    labels = [wrapped(str(line.get_label())) for line in lines]
    ax.legend(lines, labels, title=title, alignment="left", **place)


def drawable(values: ArrayLike) -> np.ndarray:
    return np.where(np.isfinite(np.asarray(values)), values, np.nan)


def wrapped(label: str) -> str:
    return textwrap.fill(label, 38, max_lines=3, placeholder="…")
