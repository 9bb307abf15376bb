"""Images, animations and the evaluation report."""
