"""The planning cycle: routing, constraints, candidate generation and selection."""
