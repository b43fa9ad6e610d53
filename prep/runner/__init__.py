"""Building a version from a pipeline."""
