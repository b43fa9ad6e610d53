"""The training loop on Transformers' `Trainer`: its arguments, batch sizes, checkpoints and processes."""
