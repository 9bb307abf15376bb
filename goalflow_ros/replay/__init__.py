"""Open-loop replay of bags through the planner, and comparison with a baseline run."""
