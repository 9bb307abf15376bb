"""LiDAR perception: occupied, drivable and unknown space, and tracked objects."""
