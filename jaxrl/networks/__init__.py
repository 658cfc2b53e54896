"""Flax modules."""

from jaxrl.networks.network import Activation, Network

__all__ = ["Activation", "Network"]
