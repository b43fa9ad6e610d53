"""Reading bytes from local and remote files, archives and embedded cells."""
