"""OpenDRIVE and Lanelet2 maps: lanes, the lane graph, road surfaces and stop lines."""
