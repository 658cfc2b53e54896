"""Flax modules."""

from jaxrl.networks.network import Activation, Network, SharedNetwork

__all__ = ["Activation", "Network", "SharedNetwork"]
