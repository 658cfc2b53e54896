"""How each library, or plain JAX, runs a workload."""
