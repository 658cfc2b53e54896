"""Methods that learn action values with a network."""
