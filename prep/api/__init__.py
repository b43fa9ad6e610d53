"""The entries from Python: `prep.run`, `prep.load`, `prep.push` and `prep.pull`."""
