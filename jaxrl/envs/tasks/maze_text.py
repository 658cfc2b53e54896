"""Reading a maze as people type one."""

import re
import textwrap

from jaxrl.core.errors import JaxrlError
from jaxrl.core.grid import Grid

MAX_CELLS = 4_200_000  # A little over 2,048 × 2,048.
_LEGEND = "Use # for a wall, . or a space for floor, S for the start and G for a goal."


def parse_maze(text: str, source: str = "The maze") -> Grid:
    """Return the rows of a maze, spelt with `#`, `.`, `S` and `G` alone.

    >>> parse_maze("\\n  s #\\n  ##g \\n")
    ('S.#', '##G')
    """
    lines = text.removeprefix("\ufeff").splitlines()
    filled = [number for number, line in enumerate(lines, 1) if line.strip()]
    if not filled:
        raise JaxrlError(f"{source} is empty. {_LEGEND}")
    dedented = textwrap.dedent("\n".join(lines)).split("\n")
    indent = len(lines[filled[0] - 1]) - len(dedented[filled[0] - 1])
    # Where dots are the floor, a blank line is no row. Where spaces are, it may be one.
    numbers = filled if "." in text else range(filled[0], filled[-1] + 1)
    rows = {number: lines[number - 1][indent:] for number in numbers}
    width = max(len(row.rstrip()) for row in rows.values())
    if width * len(rows) > MAX_CELLS:
        raise JaxrlError(f"{source} has {width * len(rows):,} cells. The limit is {MAX_CELLS:,}.")

    def mistake(number: int, column: int, problem: str) -> JaxrlError:
        return JaxrlError(f"{source}, line {number}, column {indent + column + 1}: {problem}")

    for number, row in rows.items():
        if stray := re.search(r"[^#.SsGg ]", row.rstrip()):
            raise mistake(number, stray.start(), f"unexpected {stray[0]!r}. {_LEGEND}")
    for number, row in rows.items():
        cells = len(row.rstrip() if "." in text else row.rstrip("\t"))
        if cells < width:
            problem = (
                f"this row has {cells} cells, and the longest has {width}. Fill it with # or ."
            )
            raise mistake(number, cells, problem)
    rows = {number: row[:width].upper() for number, row in rows.items()}
    if width > 2 and re.search("[#.]", text) and not any(r[1::2].strip() for r in rows.values()):
        problem = "every second column is blank. Remove the spaces or, if they are floor, use dots."
        raise mistake(filled[0], 1, problem)

    starts = [(n, found.start()) for n, row in rows.items() for found in re.finditer("S", row)]
    if not starts:
        raise JaxrlError(f"{source} has no start. Mark one cell with S.")
    if len(starts) > 1:
        raise mistake(*starts[1], f"a second start. The first S is on line {starts[0][0]}.")
    if not any("G" in row for row in rows.values()):
        raise JaxrlError(f"{source} has no goal. Mark at least one cell with G.")
    return tuple(re.sub(r"\s", ".", row) for row in rows.values())
