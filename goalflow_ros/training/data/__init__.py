"""Generation, caching and augmentation of training samples."""
