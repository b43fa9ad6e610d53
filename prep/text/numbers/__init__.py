"""Spelling out numbers and signs as they are spoken."""
