"""Decoders from ROS messages to arrays."""
