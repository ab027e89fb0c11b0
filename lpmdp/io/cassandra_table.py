"""The T, O and R tables of a Cassandra file, in which later entries overwrite earlier ones.

Entries are kept as they were written, wildcards and all. A cell's value is that of the last entry that matches it,
which takes one binary search for each pattern of wildcards in use.
"""

import math
from array import array
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.errors import ModelError
from lpmdp.io.cassandra_syntax import ANY, Axis, Statement, Words
from lpmdp.model.by_state import ROUNDING, ROW_TOLERANCE, normalize_advice
from lpmdp.model.draft import Normalize, csr, normalized, row_sums, starts
from lpmdp.model.names import Pairs, quoted
from lpmdp.model.row_faults import require_not_transposed

MAX_ENTRIES = 50_000_000  # probabilities in one table, once its wildcards are filled in
IDENTITY, RESET = -1.0, -2.0  # stored in place of a probability, which is never negative


class Table:
    """Numbers indexed by an action, a state and one or two more axes."""

    def __init__(self, letter: str, words: Words, axes: Sequence[Axis]):
        self.letter, self._words, self.axes = letter, words, axes
        self.shape = tuple(axis.size for axis in axes)
        # Entry 0 makes every cell zero, and is blamed on the end of the file.
        self._indices, self._values = array("q", [ANY] * len(axes)), array("d", [0])
        self._places = array("q", [len(words.words)])

    def enter(self, statement: Statement) -> None:
        """Takes in a cell, a row, a matrix or a run of cells. A run with a fault is read singly, to name it."""
        if statement.count == 1:
            self._enter_one(statement)
        elif not self._enter_cells(statement):
            for single in statement.each():
                self._enter_one(single)

    def _enter_cells(self, run: Statement) -> bool:
        if len(run.fields) != len(self.axes):
            return False
        indices = [axis.indices(run.column(place)) for axis, place in zip(self.axes, run.fields)]
        values = self._words.numbers(run.column(run.values[0]), self.letter != "R")
        if values is None or len(found := [column for column in indices if column is not None]) < len(indices):
            return False
        self._indices.frombytes(np.column_stack(found).tobytes())
        self._values.frombytes(values.tobytes())
        self._places.frombytes(np.r_[run.column(run.place)].astype(np.int64).tobytes())
        return True

    def _enter_one(self, statement: Statement) -> None:
        words, fields, values = self._words, statement.fields, statement.values
        if not self._fits(len(fields), values):
            fields, values = self._regrouped(statement)
        index = [axis.index(place) for axis, place in zip(self.axes, fields)]
        rest, chances = self.shape[len(index) :], self.letter != "R"
        if not rest:
            self._set(index, words.number(values[0], chances), statement.place)
            return
        fill = self._shorthand(len(index), values)
        self._set(index + [ANY] * len(rest), fill or 0.0, statement.place)
        for cell, place in enumerate(values if fill is None else ()):
            if value := words.number(place, chances):
                self._set([*index, *(divmod(cell, rest[1]) if len(rest) == 2 else (cell,))], value, place)

    def _set(self, index: list[int], value: float, place: int) -> None:
        self._indices.extend(index)
        self._values.append(value)
        self._places.append(place)

    def _shorthand(self, n_fields: int, values: range) -> float | None:
        if len(values) != 1 or self.letter == "R":
            return None
        word = self._words.words[values[0]].lower()
        if word == "identity" and n_fields == 1 and self.shape[1] == self.shape[2]:
            return IDENTITY
        return {"uniform": 1 / self.shape[2], "reset": RESET if self.letter == "T" else None}.get(word)

    def _fits(self, n_fields: int, values: range) -> bool:
        missing = len(self.shape) - n_fields
        if missing <= 0:
            return missing == 0 and len(values) == 1
        counted = len(values) == math.prod(self.shape[n_fields:])
        return n_fields > 0 and missing <= 2 and (counted or self._shorthand(n_fields, values) is not None)

    def _regrouped(self, statement: Statement) -> tuple[range, range]:
        """Allows a colon before the values, and an idle observation in an MDP's reward."""
        words, fields, values = self._words.words, statement.fields, statement.values
        shifted = fields[:-1], range(fields[-1], values.stop)
        for some_fields, some_values in ((fields, values), shifted):
            if self.letter == "R" and len(self.shape) == 3 == len(some_fields) - 1 and words[fields[3]] in ("*", "0"):
                some_fields = some_fields[:3]
            if self._fits(len(some_fields), some_values):
                return some_fields, some_values
        entry = quoted(f"{self.letter}: " + " : ".join(words[place] for place in fields[:6]))
        form = f"{self.letter}: " + " : ".join(axis.names.kind for axis in self.axes)
        if not 0 <= len(self.shape) - len(fields) <= 2:
            raise self._words.error(statement.place, f"{entry} has {len(fields)} indices. Write '{form} value'.")
        needed = math.prod(self.shape[len(fields) :])
        for place in values:
            self._words.number(place)
        message = f"{entry} is followed by {len(values)} numbers, but needs {needed}."
        raise self._words.error(
            statement.place, f"{message} Check that the entry is whole; one cell is '{form} value'."
        )

    @cached_property
    def _entries(self) -> tuple[Ints, Floats]:
        return np.array(self._indices).reshape(-1, len(self.shape)), np.array(self._values)

    @cached_property
    def _patterns(self) -> list[tuple[list[int], Ints, Ints]]:
        """For each pattern of wildcards: the axes that it names, its sorted keys, and the last entry with each."""
        indices = self._entries[0]
        codes = (indices != ANY) @ (1 << np.arange(len(self.shape)))
        patterns: list[tuple[list[int], Ints, Ints]] = []
        for code in np.unique(codes):
            named = [axis for axis in range(len(self.shape)) if code >> axis & 1]
            latest_first = np.flatnonzero(codes == code)[::-1]
            if math.prod(self.shape[axis] for axis in named) >= 2**63:
                raise self._too_large(latest_first[-1], "ranges over more than 2**63 cells")
            keys, first = np.unique(self._keys(list(indices[latest_first].T), named), return_index=True)
            patterns.append((named, keys, latest_first[first]))
        return patterns

    def _keys(self, cells: Sequence[Ints], named: list[int]) -> Ints:
        keys = np.zeros(len(cells[0]), dtype=np.int64)
        for axis in named:
            keys = keys * self.shape[axis] + cells[axis]
        return keys

    def names_axis(self, axis: int) -> bool:
        """Whether any entry tells the items on this axis apart."""
        return any(axis in named for named, _, _ in self._patterns)

    def _last_match(self, cells: Sequence[Ints]) -> Ints:
        """The last entry that covers each cell. Axes that are not given must be covered whole."""
        last = np.zeros(len(cells[0]), dtype=np.int64)
        for named, keys, entries in self._patterns:
            if max(named, default=0) < len(cells):
                wanted = self._keys(cells, named)
                place = keys[:-1].searchsorted(wanted)
                np.maximum(last, entries[place] * (keys[place] == wanted), out=last)
        return last

    def at(self, *cells: Ints) -> Floats:
        """The values of these cells."""
        return self._entries[1][self._last_match(cells)]

    def check_coverage(self) -> None:
        """Refuses a header that claims more rows than the entries could fill, before any memory goes to them."""
        indices, values = self._entries
        rows = np.where(indices[values != 0, :2] == ANY, np.array(self.shape[:2], float), 1).prod(axis=1).sum()
        if rows < (needed := self.shape[0] * self.shape[1]):
            raise self._words.error(
                len(self._words.words),
                f"The file ends with '{self.letter}:' probabilities for at most {rows:,.0f} of its {needed:,} pairs of "
                "an action and a state. Check that it is whole, and that 'states:' and 'actions:' are right.",
            )

    def distributions(self, start: Floats, normalize: Normalize) -> Sparse:
        """The table as a CSR matrix with row ``action * n_states + state``, each checked to sum to 1."""
        n_actions, n_states, width = self.shape
        row, column = np.divmod(self._candidates(np.flatnonzero(start)), width)
        action, state = np.divmod(row, n_states)
        last = self._last_match([action, state, column])
        values = self._entries[1][last]
        values = np.where(values == IDENTITY, state == column, values)
        values[values == RESET] = start[column[values == RESET]]
        matrix = csr(values, column, starts(np.bincount(row, minlength=n_actions * n_states)), width)
        if normalize is True:
            taken_in, origin = np.divmod(np.arange(matrix.shape[0]), n_states)
            pairs = Pairs(self.axes[1].names, self.axes[0].names, origin, taken_in)
            require_not_transposed(matrix, pairs, None, np.ones(len(pairs), bool))
        matrix = normalized(matrix) if normalize else matrix
        sums = row_sums(matrix.data, matrix.indptr)
        for bad in np.flatnonzero(np.abs(sums - 1) > ROW_TOLERANCE + ROUNDING)[:1]:
            cell = np.divmod([bad], n_states)
            entry = last[row == bad].max(initial=self._last_match(cell)[0])
            taken, there = (quoted(axis.names[index[0]]) for axis, index in zip(self.axes, cell))
            message = f"The '{self.letter}:' probabilities of action {taken}, state {there} sum to {sums[bad]:.10g}"
            advice = normalize_advice(values[row == bad], sums[bad])
            raise self._words.error(self._places[entry], f"{message}, not 1. Make them sum to 1.{advice}")
        matrix.eliminate_zeros()
        return matrix

    def _candidates(self, start_states: Ints) -> Ints:
        """The sorted cells, as ``row * width + column``, that some entry may have left above zero."""
        (n_actions, n_states, width), (indices, values) = self.shape, self._entries
        rows = np.arange(n_actions * n_states)
        fill_entry = self._last_match(np.divmod(rows, n_states))
        fill = values[fill_entry]
        diagonal = rows[fill == IDENTITY]
        # Each block is some first cells, plus offsets to add to every one of them.
        blocks: list[tuple[Ints, list[Any], int]] = [
            (diagonal * width + diagonal % n_states, [], 0),
            (rows[fill == RESET] * width, [start_states], fill_entry[(fill == RESET).argmax()]),
            (rows[fill > 0] * width, [range(width)], fill_entry[(fill > 0).argmax()]),
        ]
        strides = np.array([n_states * width, width, 1])
        for named, _, entries in self._patterns:
            if 2 in named:
                first = indices[entries[values[entries] > 0]].clip(0) @ strides
                spans = [
                    range(0, self.shape[axis] * strides[axis], strides[axis]) for axis in (0, 1) if axis not in named
                ]
                blocks.append((first, spans, entries[0]))
        sizes = [len(first) * math.prod(map(len, spans)) for first, spans, _ in blocks]
        if sum(sizes) > MAX_ENTRIES:
            entry = blocks[sizes.index(max(sizes))][2]
            raise self._too_large(entry, f"has {sum(sizes):,} probabilities, past the limit of {MAX_ENTRIES:,}")
        parts = [np.ravel(sum(np.ix_(first, *spans))) for first, spans, _ in blocks if len(first)]
        cells = np.sort(np.concatenate([rows[:0], *parts]))
        return cells[np.diff(cells, prepend=-1) > 0]

    def _too_large(self, entry: int, problem: str) -> ModelError:
        message = f"The '{self.letter}:' table {problem}. Make the model smaller or sparser."
        return self._words.error(self._places[entry], message)
