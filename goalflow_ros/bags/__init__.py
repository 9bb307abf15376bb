"""Reading, playing and writing rosbag2 recordings."""
