"""Splits a Cassandra file into statements, and reads the words in them."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.errors import ModelError
from lpmdp.io.notes import Notes, add_note
from lpmdp.model.names import Names, nearest, quoted, unknown

HEADINGS = ("discount", "values", "states", "actions", "observations", "start", "start include", "start exclude")
TABLES = ("t", "o", "r")
NOTE = "# lpmdp "
ANY = -1  # the index that ``*`` stands for
MAX_PAIRS = 20_000_000  # of states and actions, and also the most observations

_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NUMERALS = re.compile("[-+.0-9eE]*")
_SHORTEST_RUN, _LONGEST_STEP = 8, 4096  # of statements that are read together
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1b\x7f\ufffd\ufeff]")
_COMMENT = re.compile("#.*")


@dataclass(slots=True)
class Statement:
    """``keyword: field : field values``, as the positions of its words in the file.

    It stands for ``count`` statements in a row, if they all have one value and are laid out alike.
    """

    keyword: str
    place: int
    fields: range
    values: range
    count: int = 1

    def column(self, place: int) -> slice:
        """The positions of one word in all of the statements."""
        length = self.values.stop - self.place
        return slice(place, place + self.count * length, length)

    def each(self) -> Iterator["Statement"]:
        length, fields, values = self.values.stop - self.place, self.fields, self.values
        for shift in range(0, self.count * length, length):
            moved = (range(part.start + shift, part.stop + shift, part.step) for part in (fields, values))
            yield Statement(self.keyword, self.place + shift, next(moved), next(moved))


def is_name(word: str) -> bool:
    """Whether a word can name a state, an action or an observation."""
    return word.split() == [word] and not (
        word == "*" or {":", "#"} & set(word) or is_number(word) or _NOT_TEXT.search(word)
    )


def is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None


class Words:
    """A file's words. Their lines are worked out only for a message."""

    def __init__(self, path: Path):
        self._name = path.name
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        self.notes: Notes = {}
        for number, line in enumerate(text.split("\n") if NOTE in text else [], 1):
            if line.startswith(NOTE):
                add_note(self.notes, line.removeprefix(NOTE), number)
        self._text = _COMMENT.sub("", text).replace(":", " : ")
        self.words = self._text.split()
        if bad := _NOT_TEXT.search(self._text):
            message = "This is not plain text. Check that it is a Cassandra file, and save it as UTF-8."
            raise self._on_line(self._text.count("\n", 0, bad.start()) + 1, message)

    def error(self, place: int, message: str) -> ModelError:
        """The error for the word at this position, or for the last one."""
        remaining, last = place, 1
        for number, line in enumerate(self._text.split("\n"), 1):
            if count := len(line.split()):
                last, remaining = number, remaining - count
            if remaining < 0:
                break
        return self._on_line(last, message)

    def _on_line(self, line: int, message: str) -> ModelError:
        return ModelError(f"{self._name}, line {line}: {message}")

    def statements(self) -> Iterator[Statement]:
        """Each statement in turn. Its values run up to the keyword before the next colon."""
        words, size = [*self.words, "", ":"], len(self.words)
        place, colon = 0, words.index(":")
        while place < size:
            keyword = " ".join(words[place : min(colon, place + 3)]).lower()
            if colon > size or (keyword not in TABLES and keyword not in HEADINGS):
                raise self._not_a_keyword(place)
            first = last = colon + 1
            if keyword in TABLES:
                while last < size and words[last + 1] == ":":
                    last += 2
                if last >= size or words[last] == ":":
                    raise self.error(last, "The entry is cut short. Give a name, a number or * after each colon.")
                last += 1
            colon = words.index(":", last)
            end = max(colon - 1, last)
            if end > last and words[end].lower() in ("include", "exclude") and words[end - 1].lower() == "start":
                end -= 1
            count = self._alike(place, end - place) if keyword in TABLES and end == last + 1 else 1
            yield Statement(keyword, place, range(first, last, 2), range(last, end), count)
            place += count * (end - place)
            colon = words.index(":", place) if count > 1 else colon

    def _alike(self, place: int, length: int) -> int:
        """How many statements from here repeat the keyword and the colons of the first, and are followed by another."""
        words, count, more = self.words, 1, _SHORTEST_RUN
        while more >= _SHORTEST_RUN:
            begin, end = place + count * length, place + (count + more) * length
            fits = end + 1 < len(words) and words[end : end + 2] == words[place : place + 2]
            fits = fits and words[begin:end:length].count(words[place]) == more
            if fits and all(
                words[begin + k : end : length].count(":") == more * (words[place + k] == ":") for k in range(1, length)
            ):
                count, more = count + more, min(2 * more, _LONGEST_STEP)
            else:
                more //= 4
        return count

    def _not_a_keyword(self, place: int) -> ModelError:
        close = nearest(self.words[place], [*HEADINGS, "T", "O", "R"])
        advice = (
            f"Did you mean '{close[0]}:'?" if close else "Check that this is a Cassandra file; comments start with #."
        )
        return self.error(
            place, f"Expected a keyword such as 'states:' or 'T:', not {quoted(self.words[place])}. {advice}"
        )

    def number(self, place: int, probability: bool = False) -> float:
        word = self.words[place]
        if not is_number(word):
            raise self.error(place, f"Expected a number, not {quoted(word)}. Write it like 0.25 or -1e3.")
        value = float(word)
        if not math.isfinite(value):
            raise self.error(place, f"The number {quoted(word)} is too large. Give one below 1e308.")
        if probability and value < 0:
            raise self.error(place, f"The probability {word} is negative. Give a number from 0 to 1.")
        return value

    def numbers(self, places: slice, probability: bool) -> Floats | None:
        """`number` for many words at once, or ``None`` if it would refuse any."""
        words = self.words[places]
        with suppress(ValueError):
            values = np.fromiter(map(float, words), float, len(words))
            if _NUMERALS.fullmatch("".join(words)) and np.isfinite(values).all():
                return None if probability and values.min() < 0 else values
        return None

    def names(self, statement: Statement) -> "Axis":
        """What ``states:``, ``actions:`` or ``observations:`` declares."""
        kind, given = statement.keyword[:-1], [self.words[place] for place in statement.values]
        if len(given) == 1 and is_number(given[0]):
            if not (count := _whole(given[0])) or count > MAX_PAIRS:
                message = f"Found {quoted(given[0])} {kind}s. Give a whole number from 1 to {MAX_PAIRS:,}."
                raise self.error(statement.values[0], message)
            return Axis(self, Names(kind, range(count)))
        if not given:
            raise self.error(statement.place, f"No {kind}s are given. Give their number, or their names.")
        if all(_whole(word) == position for position, word in enumerate(given)):
            return Axis(self, Names(kind, range(len(given))))
        seen: dict[str, int] = {}
        for position, (place, word) in enumerate(zip(statement.values, given)):
            if not is_name(word):
                message = f"{quoted(word)} cannot name one of the {kind}s, because numbers and * refer to them too."
                raise self.error(place, f"{message} Give only their number, or start each name with a letter.")
            if seen.setdefault(word, position) != position:
                raise self.error(place, f"Two {kind}s are called {quoted(word)}. Give each a name of its own.")
        return Axis(self, Names(kind, given))


class Axis:
    """The states, the actions or the observations, as entries refer to them."""

    def __init__(self, words: Words, names: Names):
        self._words, self.names, self.size = words, names, len(names)
        self._known = {"*": ANY}

    def index(self, place: int) -> int:
        """What the name, number or ``*`` at this position refers to."""
        if (index := self._find(word := self._words.words[place])) is None:
            among = self.names if _whole(word) is None else Names(self.names.kind, range(self.size))
            raise self._words.error(place, str(unknown(self.names.kind, word, among)))
        return index

    def indices(self, places: slice) -> Ints | None:
        """`index` for many words at once, or ``None`` if it would refuse any."""
        words = self._words.words[places]
        if any(self._find(word) is None for word in set(words)):
            return None
        return np.fromiter(map(self._known.__getitem__, words), np.int64, len(words))

    def _find(self, word: str) -> int | None:
        if (index := self._known.get(word)) is None:
            number = _whole(word)
            index = self.names.find(word) if number is None else number
            if index is None or index >= self.size:
                return None
            self._known[word] = index
        return index


def _whole(word: str) -> int | None:
    return int(word) if word.isascii() and word.isdigit() and len(word) < 19 else None
