"""What users write: pipeline files, and the names of versions."""
