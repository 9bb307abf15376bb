"""A sampling planner in the Frenet frame of the reference path. It needs no network."""
