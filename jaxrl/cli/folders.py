"""Where a command reads and writes."""

import datetime
import re
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import local_path
from jaxrl.core.settings import Field
from jaxrl.population import Result, load
from jaxrl.population.stored import CONFIG, SUMMARY

OVERWRITE = Field(bool, False, "Replace that file even if this command did not write it.")
_HEAD_BYTES = 1024  # A signature lies this near the start of a file.


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.-]+|^\.", "-", text)[:100]


def new_folder(title: str) -> Path:
    """Return a path under runs/ that is new, even to commands that start in the same second."""
    stamp = f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    return Path("runs", f"{folder_name(title)}-{stamp}")


def output_file(out: str | None, folders: Sequence[str], usual: str) -> Path:
    """Return the file to write: by default in the one folder, or here if there are several."""
    file = local_path(out or Path("" if folders[1:] else folders[0], usual))
    return file / usual if file.is_dir() or (out or "").endswith("/") else file


def load_all(folders: Sequence[str]) -> list[Result]:
    """Return each run once. A folder that is not a run stands for those up to two levels inside."""
    found: dict[Path, Path] = {}
    for folder in map(local_path, folders):
        inside = sorted(
            p.parent for depth in ("*", "*/*") for p in folder.glob(f"{depth}/{CONFIG}")
        )
        finished = [path for path in inside if (path / SUMMARY).exists()]
        if finished and not (folder / CONFIG).exists():
            for path in sorted({*inside} - {*finished}):
                print(f"Leaving out {path}, which is not a finished run.", file=sys.stderr)
            inside = finished
        for path in inside if inside and not (folder / CONFIG).exists() else [folder]:
            found.setdefault(path.resolve(), path)
    return [load(path) for path in found.values()]


def check_replaceable(file: Path, signature: bytes, overwrite: bool, whole: bool = False) -> None:
    """Raise if a file is there that the command did not write: one without its signature."""
    if values.flag("overwrite", overwrite) or not file.is_file():
        return
    try:
        with file.open("rb") as old:
            head = old.read(len(signature) + 1 if whole else _HEAD_BYTES)
        if head == signature or (signature in head and not whole):
            return
    except OSError as error:
        raise JaxrlError(f"Cannot write {file}: {error.strerror}.") from error
    raise JaxrlError(f"{file} holds something else. Move it, or replace it with --overwrite.")
