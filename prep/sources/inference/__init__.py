"""Checking the roles that columns' names suggest against the data, and doubting those that do not fit."""
