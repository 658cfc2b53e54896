"""Many runs: random search, successive halving and experiments."""
