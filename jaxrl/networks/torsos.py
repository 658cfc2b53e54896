"""Users' torsos in stored policies. A file names one, and never holds or imports its code."""

import dataclasses
from typing import Any

import flax.linen as nn

from jaxrl.core.errors import JaxrlError
from jaxrl.core.values import describe


@dataclasses.dataclass(frozen=True)
class MissingTorso:
    """Stands for a torso until the user supplies it again."""

    description: str

    def __call__(self, *_: Any) -> Any:
        raise JaxrlError(
            f"This policy was trained with your own network, {self.description}. Supply it again "
            "when loading: network=... in Python, or --network MODULE:NAME."
        )


def stand_in(torso: Any) -> MissingTorso:
    return torso if isinstance(torso, MissingTorso) else MissingTorso(describe(torso))


def resupplied(missing: MissingTorso, given: Any) -> Any:
    """Return the torso that was stored, given it, a list that holds it, or None."""
    options = given if isinstance(given, list) else [] if given is None else [given]
    for torso in options:
        check_torso(torso)
    if same := [torso for torso in options if describe(torso) == missing.description]:
        return same[0]
    # A class may have been renamed. The same class with other fields is another network.
    if options[1:] or (options and missing.description.startswith(f"{type(options[0]).__name__}(")):
        shown = ", ".join(map(describe, options))
        raise JaxrlError(f"This policy's network is {missing.description}, not {shown}.")
    return options[0] if options else missing


def check_torso(torso: Any) -> None:
    if not isinstance(torso, nn.Module):
        hint = "the class itself" if isinstance(torso, type) else f"a {type(torso).__name__}"
        raise JaxrlError(f"network must be an instance of a flax.linen.Module, not {hint}.")
