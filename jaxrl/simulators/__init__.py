"""Simulators outside JAX: the processes that they run in, and how a traced program calls them.

A worker process imports only `worker`, `copies` and `spaces`, which need no JAX.
"""
