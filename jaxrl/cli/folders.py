"""Where a command writes when it is not told."""

import datetime
import re
import secrets
from pathlib import Path


def new_folder(title: str) -> Path:
    """Return a path under runs/ that is new, even to commands that start in the same second."""
    name = f"{title}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    return Path("runs", re.sub(r"[^\w.-]+", "-", name))
