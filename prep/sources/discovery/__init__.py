"""Finding the manifests, media and transcripts in a corpus's folder."""
