"""Where a command writes when it is not told."""

import datetime
import itertools
import re
from pathlib import Path


def new_folder(title: str) -> Path:
    """Return a path under runs/ that is not in use."""
    stem = re.sub(r"[^\w.-]+", "-", f"{title}-{datetime.datetime.now():%Y%m%d-%H%M%S}")
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())
