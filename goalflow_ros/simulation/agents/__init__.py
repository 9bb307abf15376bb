"""Simulated traffic participants."""
