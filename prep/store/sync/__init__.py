"""What leaves or enters a store: pushing to a bucket or a folder, and pulling."""
