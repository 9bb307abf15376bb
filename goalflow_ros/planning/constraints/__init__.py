"""The speed limits and stop points of one cycle."""
