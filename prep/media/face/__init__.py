"""Finding and following a face, and placing its mouth."""
