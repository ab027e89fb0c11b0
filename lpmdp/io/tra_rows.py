"""Reads the rows of PRISM's and Storm's explicit files: some integers, perhaps a number, and perhaps words."""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.jit import lean_kernel
from lpmdp.errors import ModelError
from lpmdp.io.notes import MAX_LINE
from lpmdp.model.draft import MAX_INDEX
from lpmdp.model.names import quoted

MAX_HEADER_LINES = 10_000
_BLOCK = 1 << 19  # bytes that are scanned at a time, and so stay in the processor's cache
_COMPILED_FROM = 1 << 18  # below this, Python has finished before numba has loaded
_SMALL = 1 << 15  # below this, nothing is compiled even if numba is at hand
_EXACT_DIGITS = 15  # a decimal of no more digits is a quotient of two exact floats, which rounds correctly
_POWERS = np.array([float(10**k) for k in range(_EXACT_DIGITS + 1)])


@dataclass(frozen=True)
class Rows:
    """Columns with an entry for each row. Row ``i`` ends in ``words[word[i]]``, and the first of those is empty."""

    line: Ints
    integers: list[Ints]
    number: Floats
    word: Ints
    words: list[str]


class Source:
    """A file whose first lines are read one by one, and the rest as `Rows`."""

    def __init__(self, file: IO[bytes], size: int):
        self._file, self._size = file, size
        self.line = 0

    def lines(self) -> Iterator[str]:
        """The next lines that are not blank, trimmed."""
        while raw := self._file.readline(MAX_LINE + 1):
            self.line += 1
            if len(raw) > MAX_LINE or self.line > MAX_HEADER_LINES:
                raise _too_long(self.line)
            if b"\r" in raw.strip():
                raise ModelError("Its lines end in carriage returns alone. Save it with line feeds.")
            if text := _decoded(raw, self.line).strip():
                yield text

    def heading(self, required: bool = True) -> tuple[str, str]:
        """The comments at the top, and the line that follows them."""
        comments: list[str] = []
        for text in self.lines():
            if not text.startswith("#") or text.upper() == "#DECLARATION":
                return "\n".join(comments), text
            comments.append(text)
        if required:
            raise ModelError("The file is empty, but for any comments. Export it again.")
        return "\n".join(comments), ""

    def rest(self) -> bytes:
        return self._file.read()

    def rows(self, form: str, n_integers: int, has_number: bool, first: str = "") -> Rows:
        """All that is left, after the line ``first`` if that was read already. ``form`` describes a row."""
        compiled = pays_to_compile(self._size)
        scan: Any = scan_rows if compiled else scan_rows.python
        most = self._size // (2 * (n_integers + has_number)) + 2  # only the part that is filled takes memory
        integers, number = np.empty((n_integers + 1, most), np.int32), np.empty(most if has_number else 0)
        word, words, count = np.zeros(most, np.int32), {b"": 0}, 0
        pools, ends = np.empty((2, _BLOCK + 2 * MAX_LINE + 2), np.uint8), np.zeros((2, _BLOCK + 2), np.int32)
        self.line -= bool(first)
        for text in self._blocks(first):
            data = np.frombuffer(text, np.uint8) if compiled else text
            end, line, whole = scan(data, self.line, count, has_number, _POWERS, integers, number, pools, ends)
            if not whole:
                shown = quoted(text.split(b"\n")[line - self.line - 1].strip().decode(errors="replace"))
                raise ModelError(f"Line {line} has {shown}. Expected '{form}', where states count from 0.")
            if (texts := _strings(pools[0], ends[0, : end - count + 1])) is not None:
                _convert(texts, number[count:end], integers[-1, count:end])
            if (texts := _strings(pools[1], ends[1, : end - count + 1])) is not None:
                coded = texts.dictionary_encode()
                codes = [words.setdefault(found, len(words)) for found in coded.dictionary.to_pylist()]
                word[count:end] = np.array(codes, np.int32).take(coded.indices.to_numpy())
            count, self.line = end, line
        *columns, lines = integers[:, :count]
        try:
            return Rows(lines, columns, number[:count], word[:count], [found.decode() for found in words])
        except UnicodeDecodeError as error:
            raise _not_text(int(lines[(word == words[error.object]).argmax()])) from None

    def _blocks(self, first: str) -> Iterator[bytes]:
        """Whole lines, each of which ends in a line feed."""
        if first:
            yield first.encode() + b"\n"
        while block := self._file.read(_BLOCK):
            rest = self._file.readline(MAX_LINE + 1)
            if len(rest) > MAX_LINE:
                raise _too_long(self.line + block.count(b"\n") + 1)
            yield b"".join([block, rest, b"" if (rest or block).endswith(b"\n") else b"\n"])


def pays_to_compile(size: int) -> bool:
    """Whether a compiled kernel would scan this many bytes sooner."""
    return size > (_SMALL if "numba" in sys.modules else _COMPILED_FROM)


@lean_kernel
def scan_rows(
    text: bytes,
    line: int,
    row: int,
    has_number: bool,
    powers: Floats,
    integers: Ints,
    number: Floats,
    pools: Ints,
    ends: Ints,
) -> tuple[int, int, bool]:
    """Fills ``integers``, whose last row takes the lines' numbers, and ``number``, from position ``row`` on.

    A number that is not a short decimal becomes NaN, and its text goes to the first pool. The rest of each line goes to
    the second. ``ends`` says where each row's text ends in each pool.

    Returns
    -------
    The next row, the last line read, and whether that line had the right form.
    """
    at = filled = odd = words = 0
    n_integers = len(integers) - 1
    while at < len(text):
        line += 1
        while text[at] <= 32 and text[at] != 10:
            at += 1
        if text[at] == 35 or text[at] == 10:  # a comment, or nothing
            while text[at] != 10:
                at += 1
            at += 1
            continue
        for column in range(n_integers):
            first, value = at, 0
            while 48 <= text[at] <= 57 and value < MAX_INDEX:
                value = 10 * value + (text[at] - 48)
                at += 1
            if at == first or value >= MAX_INDEX or (text[at] > 32 and text[at] != 58):
                return row, line, False
            integers[column, row] = value
            while (text[at] <= 32 or text[at] == 58) and text[at] != 10:  # blanks or a colon
                at += 1
        if has_number:
            first, value, digits, point = at, 0, 0, -1
            while digits < _EXACT_DIGITS and (48 <= text[at] <= 57 or (text[at] == 46 and point < 0)):
                if text[at] == 46:
                    point = digits
                else:
                    value, digits = 10 * value + (text[at] - 48), digits + 1
                at += 1
            if digits and text[at] <= 32:
                number[row] = value / powers[digits - point] if point >= 0 else value
            elif text[first] == 10:
                return row, line, False
            else:
                number[row], at = np.nan, first
                while text[at] > 32:
                    pools[0, odd] = text[at]
                    odd, at = odd + 1, at + 1
            while text[at] <= 32 and text[at] != 10:
                at += 1
        last = words
        while text[at] != 10:
            pools[1, words] = text[at]
            words, at = words + 1, at + 1
            if text[at - 1] > 32:
                last = words
        integers[n_integers, row], words = line, last
        at, row, filled = at + 1, row + 1, filled + 1
        ends[0, filled], ends[1, filled] = odd, words
    return row, line, True


def _strings(pool: Ints, ends: Ints) -> Any:
    """Each row's text in a pool as an Arrow array, or ``None`` if no row has any."""
    if not ends[-1]:
        return None
    import pyarrow as pa

    return pa.Array.from_buffers(pa.binary(), len(ends) - 1, [None, pa.py_buffer(ends), pa.py_buffer(pool)])


def _convert(texts: Any, number: Floats, lines: Ints) -> None:
    """Fills in the numbers that the scan left as NaN."""
    import pyarrow as pa

    rows = np.flatnonzero(np.isnan(number))
    texts = texts.take(rows)
    with suppress(pa.ArrowInvalid):
        number[rows] = texts.view(pa.string()).cast(pa.float64()).to_numpy()
        if np.isfinite(number).all():
            return
    coded = texts.dictionary_encode()
    found, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    number[rows] = np.array(list(map(decimal_or_fraction, found)))[codes]
    for bad in np.flatnonzero(np.isnan(number[rows]))[:1]:
        raise not_a_number(found[codes[bad]], lines[rows[bad]])


def decimal_or_fraction(text: bytes) -> float:
    """A finite number, or else NaN."""
    top, slash, bottom = text.partition(b"/")
    with suppress(ValueError, ArithmeticError):
        value = int(top) / int(bottom) if slash else float(text)
        if math.isfinite(value):
            return value
    return math.nan


def not_a_number(text: bytes, line: int) -> ModelError:
    """The error for what `decimal_or_fraction` cannot read."""
    shown = quoted(text.strip().decode(errors="replace"))
    remedy = "lpmdp reads intervals, as in [0.4, 0.9], from DRN and UMB only. " if b"[" in text else ""
    return ModelError(f"Line {line} has {shown} for a number. {remedy}Give a finite decimal or a fraction.")


def _decoded(raw: bytes, line: int) -> str:
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise _not_text(line) from None


def _not_text(line: int) -> ModelError:
    return ModelError(f"Line {line} is not UTF-8 text. Save the file as UTF-8.")


def _too_long(line: int) -> ModelError:
    return ModelError(
        f"Line {line} is past the limit of {MAX_LINE:,} bytes, or of {MAX_HEADER_LINES:,} lines above the first row. "
        "Is this a model checker's explicit file?"
    )
