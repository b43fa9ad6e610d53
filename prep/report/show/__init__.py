"""One row of a version as something to look at or play."""
