"""Scenario families: short scripted episodes with random parameters, each of which tests one behavior."""
