"""Supervision of the planner, without ROS: the state machine, the watchdog and the diagnostics."""
