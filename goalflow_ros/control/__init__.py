"""Trajectory tracking and actuator control."""
