"""Lane detection from the LiDAR and the cameras, for driving without a route."""
