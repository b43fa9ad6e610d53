"""Manifests in, one table of rows out. Reading decodes no media and needs none on disk."""
