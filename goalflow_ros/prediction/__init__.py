"""Future motion of tracked objects."""
