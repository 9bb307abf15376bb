"""Processing of a single LiDAR sweep."""
