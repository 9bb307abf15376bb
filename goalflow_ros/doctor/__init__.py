"""The checks of `goalflow doctor`, which diagnose why the planner would not drive."""
