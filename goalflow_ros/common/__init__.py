"""Array types, errors, compilation and file output that every layer uses."""
