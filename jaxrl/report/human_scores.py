"""Atari scores on the scale where random play is 0 and a human tester is 1."""

import tomllib
from importlib import resources

WHOLE_GAME = 108_000  # The frames that the published scores allow.


def random_and_human(env: str) -> list[float] | None:
    """Return both published scores for an environment's id, if it is one of the usual 57 games.

    >>> random_and_human("ale/Pong"), random_and_human("CartPole-v1")
    ([-20.7, 14.6], None)
    """
    if not env.startswith("ale/"):
        return None
    text = (resources.files(__package__) / "atari-57.toml").read_text("utf-8")
    return tomllib.loads(text).get(env.removeprefix("ale/"))
