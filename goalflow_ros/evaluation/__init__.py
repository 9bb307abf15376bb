"""Closed-loop and open-loop evaluation of planners."""
