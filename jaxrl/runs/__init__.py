"""One run: its options, its identity, the loop over its waves, and its result."""
