"""Pushing versions to object storage, and pulling them."""
