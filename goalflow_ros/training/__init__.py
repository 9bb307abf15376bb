"""Data generation, training of the compact model, and export of trained models."""
