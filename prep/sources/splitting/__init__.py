"""Which split a row belongs to: by the name of its file, by a column, or by a hold-out."""
