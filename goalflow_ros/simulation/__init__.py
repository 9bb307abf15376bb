"""The closed-loop simulator."""
