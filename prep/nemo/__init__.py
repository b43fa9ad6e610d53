"""NeMo's training configs: the bucket settings, and patching them in."""
