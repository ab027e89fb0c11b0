"""Paragraphs and tables that print in a terminal and render in a notebook."""

import html
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lpmdp.model.names import as_plain_tuple, with_fields

_WIDEST = 48  # characters of a name
_DIGITS = 6  # all are right at the default tolerance
_LARGEST_WHOLE = 1e12  # beyond this, an exponent is easier to read


def named(name: Any, widest: int = _WIDEST) -> str:
    """A user's name on one short line. A long one loses its middle, since such names often differ at the end."""
    text = with_fields(name, widest) or str(as_plain_tuple(name))
    text = text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return text if len(text) <= widest else f"{text[: widest // 2]}...{text[len('...') + widest // 2 - widest :]}"


def figure(number: float, digits: int = _DIGITS) -> str:
    """A number to so many digits. One below a trillion keeps its whole part, as a budget should."""
    return f"{number:.0f}" if 10**digits <= abs(number) + 0.5 < _LARGEST_WHOLE else f"{number + 0.0:.{digits}g}"


def named_value(value: Any, digits: int = 12) -> str:
    """A variable's value. A float loses the noise in its last digits."""
    return figure(value, digits) if isinstance(value, float) else named(value)


def counted(count: int, noun: str) -> str:
    """Text such as ``1 state`` or ``1,024 states``."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


@dataclass(frozen=True)
class Table:
    """Rows of text, whose first ``words`` columns are set to the left. A column with nothing in it is left out."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int = 1

    def text(self) -> str:
        columns = []
        for left, cells in self._columns():
            widths = list(map(_width, cells))
            gaps = [" " * (max(widths) - width) for width in widths]
            columns.append([cell + gap if left else gap + cell for cell, gap in zip(cells, gaps)])
        return "\n".join(("  " + "  ".join(line)).rstrip() for line in zip(*columns))

    def html(self) -> str:
        columns = [
            [
                f'<{tag} style="text-align: {"left" if left else "right"}">{_escaped(cell)}</{tag}>'
                for tag, cell in zip(["th", *["td"] * len(self.rows)], cells)
            ]
            for left, cells in self._columns()
        ]
        head, *body = (f"<tr>{''.join(line)}</tr>" for line in zip(*columns))
        return f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"

    def _columns(self) -> list[tuple[bool, Sequence[str]]]:
        return [(k < self.words, cells) for k, cells in enumerate(zip(self.headings, *self.rows)) if any(cells[1:])]


@dataclass(frozen=True)
class Page:
    """Sections, each made of lines and tables."""

    sections: Sequence[Sequence[str | Table]]

    def text(self) -> str:
        return "\n\n".join(
            "\n".join(part if isinstance(part, str) else part.text() for part in section)
            for section in self.sections
            if section
        )

    def html(self) -> str:
        parts = (part for section in self.sections for part in section)
        body = "".join(f"<p>{_escaped(part)}</p>" if isinstance(part, str) else part.html() for part in parts)
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'  # or two $ signs would make a formula


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)


def _width(text: str) -> int:
    """The cells that it takes in a terminal."""
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
