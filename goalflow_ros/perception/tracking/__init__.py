"""Multi-object tracking of LiDAR clusters."""
