geometry_msgs/Vector3 center
geometry_msgs/Vector3 size
