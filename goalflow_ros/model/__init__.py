"""The GoalFlow algorithm and its networks: goal scoring (M1), flow matching (M0) and trajectory selection (M3)."""
