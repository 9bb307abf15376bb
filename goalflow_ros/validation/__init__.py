"""The validator, or gate: rules that reject trajectories."""
