"""HTML and SVG in which every plain string is escaped."""

from collections.abc import Iterable
from html import escape

from corral.config.problems import printable


class Markup(str):
    """Text that is markup already."""

    __slots__ = ()


Content = str | Iterable["Content"]


def join(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(escape(printable(content)))
    return Markup("".join(map(join, content)))


def tag(name: str, classes: str = "", *children: Content, **attributes: str | float) -> Markup:
    """An underscore in an attribute's name stands for a hyphen."""
    given = ({"class": classes} if classes else {}) | attributes
    written = "".join(
        f' {key.replace("_", "-")}="{join(value) if isinstance(value, str) else round(value, 1)}"'
        for key, value in given.items()
    )
    return Markup(f"<{name}{written}>{join(children)}</{name}>")
