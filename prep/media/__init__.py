"""Decoding. Nothing here knows of tables, caches or pipelines."""
