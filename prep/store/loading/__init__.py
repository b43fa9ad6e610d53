"""Versions as Hugging Face datasets."""
