"""A run on disk: its folder, its files, its checkpoints, and older formats of those."""
