"""What everything else builds on: step contracts, columns, errors, settings and progress."""
