"""Comparing the motion of lips with audio."""
