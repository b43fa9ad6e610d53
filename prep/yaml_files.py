"""Reading YAML with line numbers kept, so that a mistake can be pointed at."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from prep.errors import PrepError


def parse_yaml(source: bytes | str, origin: str) -> Any:
    """Mappings and lists remember their lines. A repeated key is an error, and no tag runs code."""
    try:
        return YAML().load(source)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"{origin}:{mark.line + 1}" if mark else origin
        cause = error.problem or error.context or "not valid YAML"
        if "'\\t'" in cause:
            cause = "YAML is indented with spaces, and this line has a tab"
        elif "escape" in cause:
            cause += ". Put text with backslashes in single quotes"
        elif error.context and error.context_mark and mark and error.context_mark.line != mark.line:
            cause += f" ({error.context} from line {error.context_mark.line + 1})"
        raise PrepError(f"{place}: {cause}.") from None
    except YAMLError as error:
        raise PrepError(f"{origin}: {str(error).splitlines()[0]}. Save the file as UTF-8 text.") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise PrepError(f"{origin}: not valid YAML ({error}).") from None


def read_yaml(path: Path | str) -> Any:
    try:
        return parse_yaml(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise PrepError(f"Cannot read {path}: {error.strerror}.") from None


def plain(value: Any) -> Any:
    """The same value in Python's own types."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, bool | ScalarBoolean):
        return bool(value)
    return next((kind(value) for kind in (int, float, str) if isinstance(value, kind)), value)


def line_of(document: Any, keys: Sequence[str | int]) -> int | None:
    """The line of the deepest entry that the keys lead to. Keys that the document lacks are passed over."""
    line = None
    for key in keys:
        is_there = key in document if isinstance(document, CommentedMap) else False
        if is_there or (isinstance(document, CommentedSeq) and isinstance(key, int) and key < len(document)):
            place = (document.lc.data or {}).get(key)
            line = place[0] + 1 if place else line
            document = document[key]
    return line
