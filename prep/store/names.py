"""A version may come from anyone, so the names in its version.json are checked before they become paths."""

from collections.abc import Mapping
from typing import Any

from prep.errors import PrepError


def check_names(info: Mapping[str, Any], origin: object) -> None:
    """Raise unless every file lies inside the version, and its name, id and splits are each one folder's name."""
    folders = [info["name"], info["id"], *info["splits"]]
    for name in [*folders, *info["files"]]:
        parts = name.split("/")
        if "\0" in name or {"", ".", ".."} & set(parts) or (len(parts) > 1 and name in folders):
            raise PrepError(f"{origin} names {name!r}, which would lie outside its folder. prep did not write this.")
