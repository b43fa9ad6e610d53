"""The networks that the objectives train."""
