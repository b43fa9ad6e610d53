"""`prep.load`, `prep.push` and `prep.pull`, which take a version by any of its names."""
