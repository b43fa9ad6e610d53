"""Base classes and hidden steps that several stages share. None of them is a stage of its own."""
