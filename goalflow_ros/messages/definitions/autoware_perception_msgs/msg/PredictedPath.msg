geometry_msgs/Pose[] path
builtin_interfaces/Duration time_step
float32 confidence
