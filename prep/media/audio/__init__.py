"""Audio files to mono samples at one rate."""
