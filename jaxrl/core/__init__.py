"""The vocabulary that every other package shares: protocols, spaces, settings and errors."""
