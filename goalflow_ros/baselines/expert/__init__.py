"""The rule-based planner that labels the training data."""
