"""Adaptation to the CARLA ROS bridge. Launch files import it without NumPy."""
