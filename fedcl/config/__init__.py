"""Site files and study files."""
