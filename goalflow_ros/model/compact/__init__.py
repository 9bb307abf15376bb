"""The compact model: an object-level imitation planner whose weights ship in the package."""
