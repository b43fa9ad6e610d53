"""Regular expressions as users write them in a pipeline file."""

import re


def check_pattern(pattern: str, replacement: str = "") -> None:
    """Raises `ValueError`, as a validator must."""
    if "\b" in pattern:
        shown = pattern.replace("\b", r"\b")
        raise ValueError(f"in double quotes, YAML reads \\b as a backspace. Write '{shown}' in single quotes")
    try:
        re.sub(pattern, replacement, "")
    except (re.error, IndexError) as error:
        if replacement:
            raise ValueError(f"cannot replace '{pattern}' with '{replacement}': {error}") from None
        raise ValueError(f"'{pattern}' is not a regular expression: {error}") from None
