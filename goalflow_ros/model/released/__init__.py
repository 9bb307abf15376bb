"""The GoalFlow authors' two networks, restructured for inference.

Every module is constructed from a `CheckpointReader` and keeps only the tensors that inference needs, with batch
norms folded and constant terms precomputed. Feature maps are (height, width, channels), tokens (..., count, width).
"""
