"""Recorded traffic scenes."""
