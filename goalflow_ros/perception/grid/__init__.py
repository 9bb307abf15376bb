"""The world-fixed grid: a dense layer for the ground surface, and a sparse layer of occupied cells."""
