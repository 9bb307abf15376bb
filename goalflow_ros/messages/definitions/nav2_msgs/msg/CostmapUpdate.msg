std_msgs/Header header
uint32 x
uint32 y
uint32 size_x
uint32 size_y
uint8[] data
