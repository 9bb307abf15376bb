"""Latency, throughput and memory benchmarks of the planning cycle, the node and the commands."""
