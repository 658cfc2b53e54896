"""The error that a user's mistake raises, and help in wording it."""

import contextlib
import difflib
import logging
import os
import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

import jax

_OTHER_NAMES = {"actorcritic": "a2c", "c51": "rainbow", "dqn": "ddqn", "td3": "ddpg"}


class JaxrlError(ValueError):
    """A mistake in what the user asked for. The message names the cause."""


class Damaged(JaxrlError):
    """A stored file is not as it was written."""


def notify(message: str) -> None:
    """Tell the user something that is no fault. Unless logging is set up, it goes to stderr."""
    logging.getLogger("jaxrl").warning(message)


def missing_extra(feature: str, extra: str) -> JaxrlError:
    command = f"pip install -e '.[{extra}]'"
    return JaxrlError(f"{feature} needs an extra. In the clone of jaxrl, run: {command}")


def brief(error: Exception) -> str:
    """Return another library's error in one line."""
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def unknown(kind: str, name: object, options: Iterable[str]) -> JaxrlError:
    """Return the error for a name that is not among `options`, naming the nearest ones."""
    by_spelling = {spelling(option): option for option in options}
    typed = spelling(str(name))
    near = [
        s for s, option in by_spelling.items() if typed in (_initials(option), _OTHER_NAMES.get(s))
    ]
    near = near or difflib.get_close_matches(typed, by_spelling, n=3)
    near += [s for s in by_spelling if len(typed) > 2 and typed in s and s not in near]
    if near:
        hint = f"Did you mean {' or '.join(by_spelling[s] for s in near[:3])}?"
    elif len(by_spelling) > 20:
        hint = (
            f"Choose from {len(by_spelling)}, such as {', '.join(list(by_spelling.values())[:8])}."
        )
    elif by_spelling:
        hint = f"Choose from {', '.join(by_spelling.values())}."
    else:
        hint = "There are none."
    return JaxrlError(f"Unknown {kind} {name!r}. {hint}")


def match(kind: str, name: object, options: Iterable[str]) -> str:
    """Return the option that `name` spells, in any letter case and with `-` or `_`."""
    options = list(options)
    if name in options:
        return str(name)
    for option in options:
        if spelling(option) == spelling(str(name)):
            return option
    raise unknown(kind, name, options)


def spelling(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "")


def _initials(name: str) -> str | None:
    words = re.findall(r"[a-z0-9]+", name.lower())
    return "".join(word[0] for word in words) if len(words) > 1 else None


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """Within this, an error from a user's own code becomes one that says what to do."""
    try:
        yield
    except JaxrlError:
        raise
    except Exception as error:
        raise JaxrlError(_explain(name, error)) from error


def _explain(name: str, error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if is_users_file(frame.filename)]
    frame = (theirs or frames)[-1]
    place = f"{name} fails in {frame.name} ({frame.filename}, line {frame.lineno})"
    if isinstance(error, jax.errors.ConcretizationTypeError):
        return (
            f"{place}: Python control flow (if, while, and, or, int, float) needs a value that is "
            "traced under jit. Use jnp.where, jax.lax.cond, & and |."
        )
    if isinstance(error, jax.errors.TracerArrayConversionError):
        return f"{place}: NumPy cannot read a traced value. Use jax.numpy."
    if isinstance(error, TypeError) and "Shapes must be" in str(error):
        return f"{place}: no array's shape, in `info` or elsewhere, can change from step to step."
    if isinstance(error, NotImplementedError):
        return f"{name} does not define {frames[-1].name}."
    if "values to unpack" in str(error) and not theirs:
        return f"{name}'s reset must return (obs, state). {brief(error)}"
    return f"{place}: {brief(error)}"


def is_users_file(file: str) -> bool:
    installed = "site-packages" in file or "dist-packages" in file or file.startswith("<frozen")
    return not installed and not file.startswith(
        (f"{Path(__file__).parents[1]}{os.sep}", sysconfig.get_path("stdlib"))
    )
