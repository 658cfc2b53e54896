"""gymnax environments: its own, and those that users write in its style."""
