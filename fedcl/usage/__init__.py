"""What comes before and after a study: getting data, checking it, and using a model."""
