"""Running an extractor over a table: the cache answers what it can, and workers compute the rest."""
