"""The error that a user's mistake raises, and help in wording it."""

import difflib
import logging
import re
from collections.abc import Iterable

_OTHER_NAMES = {"actorcritic": "a2c", "dqn": "ddqn", "td3": "ddpg"}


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
