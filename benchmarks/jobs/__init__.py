"""What `everything.py` times. Each module lists its benchmarks with `timing.benchmark`."""
