"""Planar transforms, polylines and collision tests."""
