"""A linear program as text: as equations for a person, as an LP file and as an MPS file.

The files keep every digit of every entry, however tiny. HiGHS drops tiny entries as it loads a problem.
They use only what GLPK reads too: a constant is the cost of a variable that is fixed at 1, and MPS always minimises.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from math import inf

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.lp.statement import Statement

_RELATIONS = {1: "<=", -1: ">=", 0: "="}
_TERMS_PER_LINE = 4  # readers of LP files limit the length of a line
_LONGEST_NAME = 80
_ONE = "constant"


def equations(statement: Statement, variables: Sequence[str], rows: Sequence[str]) -> Iterator[str]:
    """Lines for a person to read."""

    def number(value: float) -> str:
        return f"{value + 0.0:.6g}"

    objective = " ".join(_terms(statement.cost, np.arange(len(statement.cost)), variables, number)) or "0"
    constant = (
        f" {'-' if statement.constant < 0 else '+'} {number(abs(statement.constant))}" if statement.constant else ""
    )
    yield f"{'maximize' if statement.sign > 0 else 'minimize'} {objective.removeprefix('+ ')}{constant}"
    yield "subject to"
    for name, terms, relation, right in _rows(statement, variables, rows, number):
        yield f"  {name}: {' '.join(terms).removeprefix('+ ') or 0} {relation} {number(right)}"
    if (statement.signs > 0).all():
        yield "  every variable >= 0"
    else:
        yield from (f"  {name} {_RELATIONS[-sign]} 0" for name, sign in zip(variables, statement.signs) if sign)


def lp_file(statement: Statement, variables: Sequence[str], rows: Sequence[str]) -> Iterator[str]:
    """The lines of a file in CPLEX's LP format."""
    variables, rows = _safe(variables), _safe(rows)

    def wrapped(terms: list[str]) -> str:
        lines = (" ".join(terms[k : k + _TERMS_PER_LINE]) for k in range(0, len(terms), _TERMS_PER_LINE))
        return "\n  ".join(lines) or f"0 {variables[0]}"

    # Every variable is named here, so that readers number them in this order.
    terms = [f"{cost:+} {name}" for cost, name in zip(statement.cost.tolist(), variables)]
    if statement.constant:
        terms.append(f"{statement.constant:+} {_ONE}")
    yield "Maximize" if statement.sign > 0 else "Minimize"
    yield f" objective: {wrapped(terms)}"
    yield "Subject To"
    for name, terms, relation, right in _rows(statement, variables, rows, repr):
        yield f" {name}: {wrapped(terms)} {relation} {right!r}"
    yield "Bounds"
    for name, sign in zip(variables, statement.signs):
        if sign <= 0:
            yield f" {-inf} <= {name} <= 0" if sign else f" {name} free"
    if statement.constant:
        yield f" {_ONE} = 1"
    yield "End"


def mps_file(statement: Statement, variables: Sequence[str], rows: Sequence[str]) -> Iterator[str]:
    """The lines of a file in free MPS format."""
    variables, rows = _safe(variables), _safe(rows)
    matrix = statement.matrix.tocsc()
    if statement.sign > 0:
        yield "* The objective is negated, since MPS has no standard way to maximise."
    yield from ("NAME lpmdp", "ROWS", " N objective")
    yield from (f" {'ELG'[side]} {name}" for name, side in zip(rows, statement.sides))
    yield "COLUMNS"
    for column, (name, cost) in enumerate(zip(variables, (-statement.sign * statement.cost + 0.0).tolist())):
        own = slice(*matrix.indptr[column : column + 2])
        yield f" {name} objective {cost!r}"
        yield from (f" {name} {rows[i]} {a!r}" for i, a in zip(matrix.indices[own], matrix.data[own].tolist()) if a)
    if statement.constant:
        yield f" {_ONE} objective {-statement.sign * statement.constant!r}"
    yield "RHS"
    yield from (f" RHS {name} {right!r}" for name, right in zip(rows, statement.right.tolist()) if right)
    yield "BOUNDS"
    for name, sign in zip(variables, statement.signs):
        if sign <= 0:
            yield f" MI BOUND {name}\n UP BOUND {name} 0" if sign else f" FR BOUND {name}"
    if statement.constant:
        yield f" FX BOUND {_ONE} 1"
    yield "ENDATA"


def _rows(
    statement: Statement, variables: Sequence[str], rows: Sequence[str], number: Callable[[float], str]
) -> Iterator[tuple[str, list[str], str, float]]:
    matrix = statement.matrix.tocsr().sorted_indices()
    for row, (name, side, right) in enumerate(zip(rows, statement.sides, statement.right.tolist())):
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
