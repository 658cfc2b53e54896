"""Methods that keep a table of values."""
