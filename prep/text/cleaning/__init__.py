"""Normalising transcripts: letter case, punctuation and each language's spelling."""
