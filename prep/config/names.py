"""The names of pipelines and splits, which become the names of folders."""

import re
import unicodedata


def replace_unfit(text: str) -> str:
    """With `_` for each character that a name cannot have."""
    # Python's \w leaves out combining marks, without which Hindi and Thai cannot be spelt.
    return re.sub(r"[^\w.-]", lambda found: found[0] if unicodedata.category(found[0])[0] == "M" else "_", text)


def is_name(text: str) -> bool:
    return bool(re.match(r"\w", text)) and len(text) <= 100 and replace_unfit(text) == text
