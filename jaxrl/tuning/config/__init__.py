"""Settings as people type them, in files and flags, turned into the arguments of `run`."""
