"""A linear program in the user's own units, and its text as equations, as an LP file and as an MPS file."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse

_RELATIONS = {1: "<=", -1: ">=", 0: "="}
_TERMS_PER_LINE = 4  # readers of LP files limit the length of a line
_LONGEST_NAME = 80


@dataclass(frozen=True, eq=False)
class Statement:
    """Maximise ``sign * (cost @ x + constant)`` subject to ``matrix @ x`` against ``right``.

    ``sides`` is 1 for a ``<=`` row, -1 for a ``>=`` row and 0 for an equation. ``signs`` is 1 for a variable
    that is not negative, -1 for one that is not positive and 0 for a free one.
    """

    sign: int
    cost: Floats
    constant: float
    matrix: Sparse
    sides: Ints
    right: Floats
    signs: Ints

    def dual(self) -> "Statement":
        """The transposed program, whose variables are the slopes of this one's optimum in ``right``."""
        flipped = -self.sign * self.signs, self.cost, self.sign * self.sides
        return Statement(-self.sign, self.right, self.constant, sp.csr_array(self.matrix.T), *flipped)

    def equations(self, variables: Sequence[str], rows: Sequence[str]) -> Iterator[str]:
        """Lines for a person to read."""

        def number(value: float) -> str:
            return f"{value + 0.0:.6g}"

        objective = " ".join(_terms(self.cost, np.arange(len(self.cost)), variables, number)) or "0"
        constant = f" {'-' if self.constant < 0 else '+'} {number(abs(self.constant))}" if self.constant else ""
        yield f"{'maximize' if self.sign > 0 else 'minimize'} {objective.removeprefix('+ ')}{constant}"
        yield "subject to"
        for name, terms, relation, right in self._rows(variables, rows, number):
            yield f"  {name}: {' '.join(terms).removeprefix('+ ') or 0} {relation} {number(right)}"
        if (self.signs > 0).all():
            yield "  every variable >= 0"
        else:
            yield from (f"  {name} {_RELATIONS[-sign]} 0" for name, sign in zip(variables, self.signs) if sign)

    def lp_file(self, variables: Sequence[str], rows: Sequence[str]) -> Iterator[str]:
        """The lines of a file in CPLEX's LP format."""
        variables, rows = _safe(variables), _safe(rows)

        def wrapped(terms: list[str]) -> str:
            lines = (" ".join(terms[k : k + _TERMS_PER_LINE]) for k in range(0, len(terms), _TERMS_PER_LINE))
            return "\n  ".join(lines) or f"0 {variables[0]}"

        # Every variable is named here, so that readers number them in this order.
        terms = [f"{cost:+} {name}" for cost, name in zip(self.cost.tolist(), variables)]
        if self.constant:
            terms.append(f"{self.constant:+}")
        yield "Maximize" if self.sign > 0 else "Minimize"
        yield f" objective: {wrapped(terms)}"
        yield "Subject To"
        for name, terms, relation, right in self._rows(variables, rows, repr):
            yield f" {name}: {wrapped(terms)} {relation} {right!r}"
        yield "Bounds"
        for name, sign in zip(variables, self.signs):
            if sign <= 0:
                yield f" {-inf} <= {name} <= 0" if sign else f" {name} free"
        yield "End"

    def mps_file(self, variables: Sequence[str], rows: Sequence[str]) -> Iterator[str]:
        """The lines of a file in free MPS format."""
        variables, rows = _safe(variables), _safe(rows)
        matrix = self.matrix.tocsc()
        yield from ("NAME lpmdp", "OBJSENSE", "    MAX" if self.sign > 0 else "    MIN", "ROWS", " N objective")
        yield from (f" {'ELG'[side]} {name}" for name, side in zip(rows, self.sides))
        yield "COLUMNS"
        for column, (name, cost) in enumerate(zip(variables, self.cost.tolist())):
            own = slice(*matrix.indptr[column : column + 2])
            yield f" {name} objective {cost!r}"
            yield from (f" {name} {rows[i]} {a!r}" for i, a in zip(matrix.indices[own], matrix.data[own].tolist()) if a)
        yield "RHS"
        rights = zip(["objective", *rows], [-self.constant, *self.right.tolist()])
        yield from (f" RHS {name} {right!r}" for name, right in rights if right)
        yield "BOUNDS"
        for name, sign in zip(variables, self.signs):
            if sign <= 0:
                yield f" MI BOUND {name}\n UP BOUND {name} 0" if sign else f" FR BOUND {name}"
        yield "ENDATA"

    def _rows(
        self, variables: Sequence[str], rows: Sequence[str], number: Callable[[float], str]
    ) -> Iterator[tuple[str, list[str], str, float]]:
        matrix = self.matrix.sorted_indices()
        for row, (name, side, right) in enumerate(zip(rows, self.sides, self.right.tolist())):
            own = slice(*matrix.indptr[row : row + 2])
            yield name, _terms(matrix.data[own], matrix.indices[own], variables, number), _RELATIONS[side], right


def _terms(factors: Floats, columns: Ints, variables: Sequence[str], number: Callable[[float], str]) -> list[str]:
    terms = []
    for factor, column in zip(factors.tolist(), columns.tolist()):
        if factor:
            coefficient = "" if abs(factor) == 1 else f"{number(abs(factor))} "
            terms.append(f"{'-' if factor < 0 else '+'} {coefficient}{variables[column]}")
    return terms


def _safe(names: Sequence[str]) -> list[str]:
    """Distinct names of letters, digits and underscores, which every solver reads."""
    words = [re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_LONGEST_NAME] for name in names]
    return words if len(set(words)) == len(words) else [f"{word}_{k}" for k, word in enumerate(words)]
