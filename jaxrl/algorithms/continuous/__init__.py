"""Off-policy actor-critic methods for continuous actions."""
