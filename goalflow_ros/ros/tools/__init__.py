"""Auxiliary nodes that the CLI commands, the demo and the benchmarks start."""
