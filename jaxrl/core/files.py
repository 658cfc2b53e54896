"""Reading what users typed, and writing what must not be lost."""

import datetime
import os
import re
import uuid
from pathlib import Path
from typing import BinaryIO

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.types import FilePath

MAX_TEXT_BYTES = 16_000_000
_END_BYTES = 1024  # A signature lies this near the start or the end of a file.


def local_path(path: FilePath) -> Path:
    """Return a path with `~` expanded. A URL would otherwise become a folder such as `gs:`."""
    if re.match(r"[A-Za-z][\w+.-]+:[/\\]", os.fspath(path)):
        raise JaxrlError(
            f"{path} is a URL, and jaxrl reads and writes local files only. Use a local path, or "
            "a folder where that store is mounted."
        )
    return Path(path).expanduser()


def read_text(path: FilePath) -> str:
    """Return a UTF-8 file's text, with any byte-order mark dropped and line ends as newlines."""
    try:
        file = local_path(path)
        if file.stat().st_size > MAX_TEXT_BYTES:
            raise JaxrlError(f"{path} is larger than the limit of {MAX_TEXT_BYTES:,} bytes.")
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise JaxrlError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise JaxrlError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from error


def write_atomically(path: FilePath, data: bytes) -> None:
    """Write a file so that, whatever happens, it holds either its old contents or the new."""
    path = local_path(path)
    partial = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            try:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
                file.close()
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise JaxrlError(f"Cannot write {path}: {error.strerror}.") from error


def check_suffix(path: FilePath, *suffixes: str) -> None:
    """Raise if a file's name would belie what is about to be written in it."""
    if Path(path).suffix.lower() not in suffixes:
        raise JaxrlError(f"The output must name a {' or '.join(suffixes)} file, not {path}.")


def check_format(path: FilePath, found: int, newest_known: int) -> None:
    """Raise if a stored file is from a later release."""
    if found > newest_known:
        raise JaxrlError(
            f"{path} has format {found}, and this jaxrl reads up to {newest_known}. "
            "It was written by a newer version: upgrade jaxrl."
        )


def check_replaceable(file: Path, signature: bytes, overwrite: bool, whole: bool = False) -> None:
    """Raise if a file is there that jaxrl did not write: one without its signature."""
    if values.flag("overwrite", overwrite) or not file.is_file():
        return
    try:
        with file.open("rb") as old:
            head = old.read(len(signature) + 1) if whole else ends_of(old)
        if head == signature or (signature in head and not whole):
            return
    except OSError as error:
        raise JaxrlError(f"Cannot write {file}: {error.strerror}.") from error
    raise JaxrlError(
        f"{file} holds something else. Move it, or replace it with --overwrite "
        "(overwrite=True in Python)."
    )


def ends_of(file: BinaryIO) -> bytes:
    """Return the first and the last bytes of an open file."""
    head = file.read(_END_BYTES)
    file.seek(max(file.seek(0, os.SEEK_END) - 4 * _END_BYTES, len(head)))
    return head + file.read()


def folder_name(text: str) -> str:
    """Return text with only the characters that are safe in a path."""
    return re.sub(r"[^\w.-]+|^\.", "-", text)[:100]


def new_folder(title: str) -> Path:
    """Return a path under runs/ that is new, even to commands that start in the same second."""
    stamp = f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
    return Path("runs", f"{folder_name(title)}-{stamp}")
