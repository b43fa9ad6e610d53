"""What `everything.py` times. Each module lists its contests with `timing.contest`."""
