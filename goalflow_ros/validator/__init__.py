"""The ROS-free core of the validator node, which validates the trajectory of any planner."""
