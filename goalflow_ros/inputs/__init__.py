"""Synchronization and decoding of input messages into frames."""
