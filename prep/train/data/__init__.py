"""The data path: rows, the sampler, collators and the loader."""
