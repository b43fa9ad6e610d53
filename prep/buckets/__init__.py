"""Length buckets: estimating bins, finding outliers and assigning rows. It needs only NumPy."""
