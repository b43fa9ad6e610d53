"""Transcribing a split with a CTC or Whisper model, and its error rates."""
