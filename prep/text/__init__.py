"""Work on transcripts: cleaning, spelling out numbers and tokenizing."""
