std_msgs/Header header
geometry_msgs/Pose start_pose
geometry_msgs/Pose goal_pose
LaneletSegment[] segments
unique_identifier_msgs/UUID uuid
bool allow_modification
