"""Entry points that compose scoring and validation: `check`, the controlled stop and scene files."""
