"""One module for each layout that an export can have."""
