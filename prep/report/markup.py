"""HTML in which every plain string is text. Only what these functions return counts as markup."""

from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from html import escape
from typing import TypeAlias

from prep.core.regex import Regex

# Control codes, and the marks that reorder the rest of a line.
_UNSHOWABLE = Regex("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Markup(str):
    pass


Content: TypeAlias = "str | Iterable[Content] | None"


def render(content: Content) -> Markup:
    """Escape plain strings, and join them with the markup around them."""
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(escape(_UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], content)))
    return Markup("".join(map(render, content or ())))


def tag(name: str, /, *children: Content, **attributes: str | float | None) -> Markup:
    """Build an element. `name` may end in classes, as in `span.pill.error`, and an attribute's `_` stands for `-`."""
    start, end = _ends(name)
    given = "".join([_attribute(key, value) for key, value in attributes.items() if value is not None])
    return Markup(f"{start}{given}>{''.join(map(render, children))}{end}")


@cache
def _ends(name: str) -> tuple[str, str]:
    """The start tag up to its attributes, and the end tag."""
    name, *classes = name.split(".")
    start = f"<{name}" + _attribute("class", " ".join(classes)) * bool(classes)
    return start, "" if name in ("img", "input", "meta", "link") else f"</{name}>"


def _attribute(key: str, value: str | float) -> str:
    text = render(value) if isinstance(value, str) else f"{value:.6g}"
    return f' {key.replace("_", "-")}="{text}"'


def the_rest(summary: str, lines: Iterable[str]) -> Markup:
    """A list that opens on a click. Its lines are one piece of text, so that thousands cost little."""
    text = "\n".join(line.replace("\n", " ") for line in lines)
    return tag("details", tag("summary", summary), tag("div.rest", tag("p", text), tabindex="0"))


def data_url(kind: str, data: bytes) -> Markup:
    return Markup(f"data:{kind};base64,{b64encode(data).decode()}")
