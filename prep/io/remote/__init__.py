"""Object storage, through fsspec, which is imported only when a bucket is first reached."""
