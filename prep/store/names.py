"""The names of pipelines, splits and tags, which become the names of files and folders."""

import re
import unicodedata

from prep.core.errors import PrepError
from prep.store.version_info import VersionInfo

VERSION_ID = "[0-9a-f]{16}"
"""A regular expression for a version's id."""


def replace_unfit(text: str) -> str:
    """Replace each character that a name cannot have with `_`."""
    # Python's \w leaves out combining marks and joiners, without which Hindi, Thai and Persian cannot be spelt.
    return re.sub(
        r"[^\w.\u200c\u200d-]", lambda found: found[0] if unicodedata.category(found[0])[0] == "M" else "_", text
    )


def is_name(text: str) -> bool:
    return bool(re.match(r"\w", text)) and len(text) <= 100 and replace_unfit(text) == text


def check_names(info: VersionInfo, origin: object) -> None:
    """Raise unless every file lies inside the version, and its name, id and splits are each one folder's name.

    A version may come from anyone.
    """
    folders = [info["name"], info["id"], *info["splits"]]
    for name in [*folders, *info["files"]]:
        parts = name.split("/")
        if "\0" in name or {"", ".", ".."} & set(parts) or (len(parts) > 1 and name in folders):
            raise PrepError(f"{origin} names {name!r}, which would lie outside its folder. prep did not write this.")
