"""Manifests in, one table of rows out. Reading decodes no media and needs none on disk."""

from prep.sources.reading import read_source, stream_source

__all__ = ["read_source", "stream_source"]
