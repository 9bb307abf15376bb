"""Autoware's conventions: its trajectory, turn indicators, vehicle description and topic names."""
