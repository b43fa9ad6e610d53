"""Regular expressions as users write them in a pipeline file."""

import re

from prep.core.regex import Regex

_ESCAPE = r"\\[dDsSwW!-/:-@\[-^`{-~]"
_COMMON_SYNTAX = Regex(
    rf"(\(\?i\))?(\(\?:|\((?!\?)|\{{[1-9]?[0-9](,([1-9]?[0-9])?)?\}}|\\b|{_ESCAPE}"
    rf"|\[\^?+({_ESCAPE}|[ -Z^-~])++\]|[ -')-Z^-z|~])*+"
)


def check_pattern(pattern: str, replacement: str = "") -> None:
    """Check a user's regular expression and its replacement. It raises `ValueError`, as a validator must."""
    if "\b" in pattern:
        shown = pattern.replace("\b", r"\b")
        raise ValueError(f"in double quotes, YAML reads \\b as a backspace. Write '{shown}' in single quotes")
    try:
        re.sub(pattern, replacement, "")
    except (re.error, IndexError) as error:
        if replacement:
            raise ValueError(f"cannot replace '{pattern}' with '{replacement}': {error}") from None
        raise ValueError(f"'{pattern}' is not a regular expression: {error}") from None


def suits_arrow(pattern: str) -> bool:
    """Whether Arrow's RE2, if it takes the pattern, finds it in just the printable ASCII texts where Python does.

    The two differ on other characters, and on syntax such as `{,2}` and `[[:alpha:]]`.
    """
    return bool(_COMMON_SYNTAX.fullmatch(pattern))
