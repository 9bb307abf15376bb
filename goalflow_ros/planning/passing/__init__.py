"""Passing static objects that block the lane."""
