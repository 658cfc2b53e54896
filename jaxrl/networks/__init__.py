"""Flax modules."""

from jaxrl.networks.network import Activation, ImplicitNetwork, Network, SharedNetwork

__all__ = ["Activation", "ImplicitNetwork", "Network", "SharedNetwork"]
