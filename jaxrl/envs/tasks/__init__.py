"""The tasks that jaxrl defines itself."""
