"""Making new rows: cutting recordings into segments, merging segments into windows, and accounting for the time."""
