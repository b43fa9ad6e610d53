"""Parsing tables: CSV, JSON Lines, workbooks, lists and Parquet."""
