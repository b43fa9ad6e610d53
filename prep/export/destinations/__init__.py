"""Where an export ends: a folder, or object storage."""
