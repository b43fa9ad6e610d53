"""Telling an intact file from one that is damaged or cut short, by its structure."""
