"""Training on Graphcore's IPUs."""
