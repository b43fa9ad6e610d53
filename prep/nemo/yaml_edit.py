"""Setting keys of one YAML mapping in the text itself, so that comments and layout stay as they were."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events

from prep.core.errors import PrepError


@dataclass
class _Node:
    start: Any
    """The mark of its first character."""
    end: int
    text: str | None = None
    is_flow: bool = False
    entries: dict[str | None, tuple["_Node", "_Node"]] = field(default_factory=dict)
    """A mapping's keys and values."""


def _read_node(event: Any, rest: Iterator[Any], text: str) -> _Node:
    if not isinstance(event, events.CollectionStartEvent):
        return _Node(event.start_mark, event.end_mark.index, getattr(event, "value", None))
    children = []
    while not isinstance(following := next(rest), events.CollectionEndEvent):
        children.append(_read_node(following, rest, text))
    entries = {}
    if isinstance(event, events.MappingStartEvent):
        for key, value in zip(children[::2], children[1::2], strict=True):
            if value.end == value.start.index:  # The parser puts an empty value at whatever comes next.
                value.end = text.find(":", key.end) + 1 or key.end
            entries[key.text] = key, value
    # A block's own end lies past any comments after it, which belong to what follows.
    end = following.end_mark.index if event.flow_style else children[-1].end
    return _Node(event.start_mark, end, None, bool(event.flow_style), entries)


def set_keys(text: str, section: Sequence[str], values: Mapping[str, str]) -> str:
    """Replace or add entries of the mapping that the keys in `section` lead to. Each value is one line of YAML."""
    stream = iter(YAML(typ="safe", pure=True).parse(text))
    node = _read_node(next(event for event in stream if isinstance(event, events.NodeEvent)), stream, text)
    for name in section:
        if name not in node.entries or not node.entries[name][1].entries:
            raise PrepError(f"`{'.'.join(section)}` is an alias or comes from a merge. Write it out in place.")
        parent, node = node.entries[name]

    line_end = re.compile(r"\r\n?|\n").search(text, parent.end)
    newline = line_end[0] if line_end else "\n"
    first = next(iter(node.entries.values()))[0].start
    indent = newline + " " * first.column
    added = [f"{name}: {value}" for name, value in values.items() if name not in node.entries]
    if node.is_flow or not line_end:
        edits = [(first.index, first.index, "".join(f"{entry}, " for entry in added))]
    else:
        edits = [(line_end.start(), line_end.start(), "".join(indent + entry for entry in added))]
    for name in values.keys() & node.entries.keys():
        key, old = node.entries[name]
        if comments := re.findall(r"(?<=\s)#[^\r\n]*", text[key.end : old.end]):
            edits.append((key.start.index, key.start.index, "".join(comment + indent for comment in comments)))
        edits.append((key.end, old.end, f": {values[name]}"))
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text
