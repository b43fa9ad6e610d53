"""Writing the pipeline file of `prep init` from a survey of the corpus."""
