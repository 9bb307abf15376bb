"""The base class of user-facing errors."""


class GoalflowError(Exception):
    """An error that the user can correct. Its message names the cause and is printed without a traceback."""
