"""Runs the nodes that the server's kernel passes make. docs/kernels.md explains each."""
