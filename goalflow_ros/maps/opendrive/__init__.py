"""The reader of ASAM OpenDRIVE 1.4 to 1.9."""
