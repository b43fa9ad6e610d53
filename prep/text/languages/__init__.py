"""Languages: their codes and alphabets, and matching those of rows to those of a model."""
