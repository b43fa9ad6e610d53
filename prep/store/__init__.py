"""The folder that a pipeline builds into: a cache of extracted rows, and the versions published from it."""
