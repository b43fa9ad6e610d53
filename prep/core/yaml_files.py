"""Reading YAML with line numbers kept, so that a mistake can be pointed at."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import ConstructorError, RoundTripConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean
from ruamel.yaml.scalarint import ScalarInt

from prep.core.decoding import decode_file
from prep.core.errors import PrepError

MAX_BYTES = 8 << 20
MAX_DEPTH = 50
# A few lines of aliases can stand for billions of values.
MAX_VALUES = 1_000_000


def _check_size(document: Any, origin: str) -> None:
    """Count values and levels as they would be with every alias written out, visiting each only once."""
    measured: dict[int, tuple[int, int]] = {}

    def measure(value: Any, level: int) -> tuple[int, int]:
        if not isinstance(value, dict | list):
            return 1, 0
        if id(value) not in measured and level < MAX_DEPTH:
            inner = [measure(item, level + 1) for item in (value.values() if isinstance(value, dict) else value)]
            measured[id(value)] = 1 + sum(part[0] for part in inner), 1 + max((part[1] for part in inner), default=0)
        count, depth = measured.get(id(value), (0, MAX_DEPTH))
        if level + depth > MAX_DEPTH:
            raise PrepError(f"{origin}: nested more than {MAX_DEPTH} levels deep, or an alias refers to itself.")
        if count > MAX_VALUES:
            raise PrepError(f"{origin}: with its aliases written out it has more than {MAX_VALUES:,} values.")
        return count, depth

    measure(document, 0)


class _Constructor(RoundTripConstructor):
    def construct_scalar(self, node: Any) -> Any:
        if isinstance(node.value, str) and re.search("[\0\ud800-\udfff]", node.value):
            # JSON writes an emoji as two escapes, which YAML leaves apart.
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
            if found := re.search("[\0\ud800-\udfff]", node.value):
                raise ConstructorError(problem=f"{found[0]!a} is no character of text", problem_mark=node.start_mark)
        return super().construct_scalar(node)

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):
            cause = f"{node.value!r:.80} is not a valid {str(node.tag).rpartition(':')[2]}. Put text in quotes"
            raise ConstructorError(problem=cause, problem_mark=node.start_mark) from None


def parse_yaml(source: bytes | str, origin: str) -> Any:
    """Mappings and lists remember their lines. A repeated key is an error, and no tag runs code."""
    if len(source) > MAX_BYTES:
        raise PrepError(f"{origin} is larger than the {MAX_BYTES >> 20} MB that a YAML file may be.")
    text = source if isinstance(source, str) else decode_file(source, origin)
    parser = YAML()
    parser.Constructor, parser.max_depth = _Constructor, MAX_DEPTH + 2
    # The last anchor of a name counts, as YAML says.
    parser.composer.warn_double_anchors = False
    try:
        document = parser.load(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"{origin}:{mark.line + 1}" if mark else origin
        cause = error.problem or error.context or "not valid YAML"
        if "'\\t'" in cause:
            cause = "YAML is indented with spaces, and this line has a tab"
        elif mark and "\xa0" in "".join((mark.buffer or "").split("\n")[max(0, mark.line - 1) : mark.line + 1]):
            cause = "this line or the one above has a no-break space, where YAML needs an ordinary one"
        elif "depth" in cause:
            cause = f"nested more than {MAX_DEPTH} levels deep"
        elif "escape" in cause:
            cause += ". Put text with backslashes in single quotes"
        elif error.context and error.context_mark and mark and error.context_mark.line != mark.line:
            cause += f" ({error.context} from line {error.context_mark.line + 1})"
        raise PrepError(f"{place}: {cause}.") from None
    except YAMLError as error:
        raise PrepError(f"{origin}: {str(error).splitlines()[0]}. Save the file as UTF-8 text.") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise PrepError(f"{origin}: not valid YAML ({error}).") from None
    _check_size(document, origin)
    return document


def read_yaml(path: Path | str) -> Any:
    try:
        with open(path, "rb") as file:
            return parse_yaml(file.read(MAX_BYTES + 1), str(path))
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
    # A speaker 007 is not speaker 7. Where a number is wanted, the text still counts as one.
    if type(value) is ScalarInt and value >= 0 and (width := getattr(value, "_width", 0) or 0) > len(str(value)):
        return str(value).zfill(width)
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
