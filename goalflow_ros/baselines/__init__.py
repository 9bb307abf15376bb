"""Planners without a network, for comparison and for training labels."""
