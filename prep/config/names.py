"""The names of pipelines and splits, which become the names of folders."""

from prep.store.names import is_name, replace_unfit

__all__ = ["is_name", "replace_unfit"]
