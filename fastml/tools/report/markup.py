"""Building HTML. Plain strings are always escaped, and only `tag` makes markup."""

import html
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from fastml.core.display import escaped

MAX_EXPANDED = 24  # A table with more rows is collapsed.
_COLLAPSED_ROWS = 15


class Html(str):
    """Markup, which `tag` does not escape again."""


Content: TypeAlias = str | Iterable["Content"] | None


def tag(element: str, *content: Content, **attributes: object) -> Html:
    """In an attribute's name, `_` becomes a hyphen, or is dropped at the end. None omits the attribute."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(escaped(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{element}{written}>{_markup(content)}</{element}>")


def _markup(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else html.escape(escaped(content), quote=False)
    return "".join(map(_markup, content or ()))


def clipped(text: str, limit: int) -> str:
    """The end is kept too, because long names often differ only there."""
    return text if len(text) <= limit else f"{text[: limit - limit // 2 - 1]}…{text[-(limit // 2) :]}"


def user_text(text: str, limit: int = 60) -> Html:
    """A label or a word, isolated so that right-to-left text cannot reorder what surrounds it."""
    return tag("bdi", clipped(text, limit), title=clipped(text, 300) if len(text) > limit else None)


def percent(share: float) -> str:
    """Never 0% or 100% by rounding alone."""
    return ">99.9%" if 0.9995 <= share < 1 else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def section(key: str, heading: str, note: Content, *content: Content) -> Html:
    return tag("section", tag("h2", heading), tag("p", note, class_="note"), content, id=key)


def table(kind: str, header: Sequence[Content], rows: Iterable[Sequence[Content]]) -> Html:
    """`kind` is the CSS class. The first cell of each row is its header."""
    head = tag("thead", tag("tr", (tag("th", cell, scope="col") for cell in header))) if header else None
    body = (tag("tr", tag("th", first, scope="row"), (tag("td", cell) for cell in rest)) for first, *rest in rows)
    return tag("table", head, tag("tbody", body), class_=kind)


def long_table(kind: str, header: Sequence[Content], rows: Sequence[Sequence[Content]]) -> list[Html]:
    """A long table shows its first rows, and the others on a click."""
    if len(rows) <= MAX_EXPANDED:
        return [table(kind, header, rows)]
    first, rest = rows[:_COLLAPSED_ROWS], rows[_COLLAPSED_ROWS:]
    details = tag("details", tag("summary", f"{len(rest):,} more"), table(kind, header, rest))
    return [table(kind, header, first), details]


def bar(share: float, kind: str = "bar") -> Html:
    return tag("svg", tag("rect", width=f"{share:.1%}", height="100%"), class_=kind, aria_hidden="true")
