"""A mock of CARLA and its ROS bridge, written from the bridge's interface.

It shares no conversion code with `carla`, `inputs` or `messages.inputs`, so that sign errors cannot cancel out.
"""
