"""What a model is trained to do. Each objective gives the loop a model, batches and scores."""
