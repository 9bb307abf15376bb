"""The validation rules, one concern per module."""
