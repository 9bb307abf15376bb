"""The rclpy nodes that wrap the ROS-independent planner and follower."""

import goalflow_ros.common.gc_threshold
import goalflow_ros.common.thread_limits  # noqa: F401
