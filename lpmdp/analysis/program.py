"""A question's LP as a CVXPY problem, to read, extend and export."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.analysis.extending import Extension
from lpmdp.analysis.notation import Notation
from lpmdp.arrays import Floats, Sparse
from lpmdp.atomic import atomic
from lpmdp.criteria import Criterion
from lpmdp.driver.options import stopping_rule_for
from lpmdp.driver.solving import pose, solve_question
from lpmdp.errors import ConvergenceError, InfeasibleError, ModelError, UnsupportedError
from lpmdp.lp import export
from lpmdp.lp.convex import Convex
from lpmdp.model import MDP
from lpmdp.model.names import unknown
from lpmdp.monitor import Monitor
from lpmdp.quantities import EachPeriod, Limits, Quantity, as_quantity
from lpmdp.question import Question
from lpmdp.solution import Solution
from lpmdp.solution.page import counted
from lpmdp.tolerances import DEFAULT

_MOST_PRINTED = 1000  # entries of the matrix


class Program:
    """One of the two LPs, unscaled and in the user's sense, so that its optimal value is the objective.

    Attributes
    ----------
    problem
        The CVXPY problem. `solve` never changes it.
    """

    def __init__(self, question: Question, criterion: Criterion, form: str):
        question.require_linear_objective("formulate")
        self.question, self.criterion, self.form, self.mdp = question, criterion, form, question.mdp
        self._notation = notation = Notation(question, criterion)
        if form == "dual":
            statement = notation.flows
            matrix, constant = notation.occupancy()
            public_name, inner_name, average_name = "occupancy", "flow", "passing"
            n_prices = 0
        else:
            statement = notation.flows.dual()
            matrix, constant = notation.values()
            public_name, inner_name, average_name = "values", "v", "bias"
            n_prices = len(notation.lp.rows) - 1
        size = matrix.shape[1]
        plain = _is_identity(matrix, constant)  # whether the LP's variables are the model's own
        shapes = {public_name: constant.shape} if plain else {inner_name: (size,)}
        shapes |= {average_name: (len(statement.cost) - size - n_prices,), "prices": (n_prices,)}
        self._convex = Convex(statement, {name: shape for name, shape in shapes.items() if all(shape)})
        self._unknown = self._convex.variables[public_name] if plain else self._convex.image(matrix, constant)
        self.problem = self._convex.problem

    @property
    def occupancy(self) -> Any:
        """The dual's variable, by ``mdp.pairs``, with a leading period axis under `Horizon`.

        Where the LP's own flows are not the model's pairs, as with a memory, it is an affine expression in them.
        """
        self._require("dual", "occupancy")
        return self._unknown

    @property
    def values(self) -> Any:
        """The primal's variable, by ``mdp.states``, or an affine expression. The LP fixes it only where flow goes."""
        self._require("primal", "values")
        return self._unknown

    def index(self, state: Hashable, action: Hashable) -> int:
        """A pair's position along the last axis of `occupancy`."""
        return self.mdp.pair_index(state, action)

    def expression(self, quantity: Quantity | EachPeriod | str) -> Any:
        """A quantity from the start as an affine CVXPY expression: a scalar, or a vector for `each_period`."""
        self._require("dual", "expression")
        return self._convex.image(
            *self._notation.total(quantity if isinstance(quantity, EachPeriod) else as_quantity(quantity))
        )

    def solve(
        self, objective: Any = None, constraints: Iterable[Any] = (), *, time_limit: float | None = None
    ) -> Solution:
        """Solves the program, with another CVXPY objective or more constraints for this call only.

        With nothing added it is `lpmdp.solve` by this LP, and certified by duality. Otherwise the policy is evaluated
        on the model, and must meet the limits; the bound is the one that the solver proved. With an objective of your
        own in the dual, ``solution.objective`` is its value at the policy's true occupancy.
        """
        added = list(constraints) if isinstance(constraints, Iterable) else [constraints]
        if objective is None and not added:
            solution = solve_question(self.question, self.criterion, f"{self.form}_lp", time_limit=time_limit)
            with suppress(AttributeError):  # an expression cannot be assigned to
                self._unknown.value = solution.pair_occupancy if self.form == "dual" else solution.lagrangian_values
            return solution
        stopping_rule_for(self.question, "auto", DEFAULT, None, time_limit)
        with Monitor(time_limit) as monitor:
            extension = Extension(self.question, self.criterion, self._notation, self._convex, monitor)
            try:
                if self.form == "dual":
                    return extension.of_dual(objective, added)
                return extension.of_primal(objective, added)
            except InfeasibleError:
                # If the limits alone are infeasible, this raises the error that names them. A ConvergenceError from
                # it would carry the bounds of another objective.
                with suppress(ConvergenceError):
                    solve_question(replace(self.question, objective=Quantity({})), self.criterion)
                raise

    def write(self, path: str | PathLike[str]) -> None:
        """Exports the LP as a ``.lp`` or ``.mps`` file, with every digit of its numbers."""
        statement, suffix = self._convex.statement, Path(path).suffix.lower()
        if suffix not in (".lp", ".mps"):
            raise ModelError(f"Cannot tell the format of {str(path)!r}. End the name in .lp or .mps.")
        lines = (export.lp_file if suffix == ".lp" else export.mps_file)(statement, *self._names())
        with atomic(path) as temporary, temporary.open("w", encoding="ascii") as file:
            file.writelines(f"{line}\n" for line in lines)

    def __repr__(self) -> str:
        statement = self._convex.statement
        rows, columns = statement.matrix.shape
        head = (
            f"The {self.form} LP under {self.criterion}: {counted(columns, 'variable')}, {counted(rows, 'constraint')}"
        )
        if statement.matrix.nnz > _MOST_PRINTED:
            return f"{head}. It is too large to print; write('name.lp') saves it."
        return "\n".join([head, *export.equations(statement, *self._names())])

    def _names(self) -> tuple[list[str], list[str]]:
        notation = self._notation
        if self.form == "dual":
            return notation.flow_names("x", "y"), notation.row_names("balance", "steady", "limit")
        return notation.row_names("v", "h", "price"), notation.flow_names("bellman", "gain")

    def _require(self, form: str, what: str) -> None:
        if self.form != form:
            raise UnsupportedError(f"The {self.form} LP has no {what}. Use formulate(..., form={form!r}).")


def formulate(
    mdp: MDP,
    criterion: Criterion,
    *,
    form: str = "dual",
    maximize: Quantity | str | None = None,
    minimize: Quantity | str | None = None,
    limits: Limits | None = (),
    start: Any = None,
) -> Program:
    """The question's LP over occupancies (``"dual"``) or over values (``"primal"``), written in CVXPY.

    Examples
    --------
    >>> from lpmdp import Discounted
    >>> mdp = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], [1, 4], states=["s"], actions=["safe", "bold"])
    >>> program = formulate(mdp, Discounted(0.5))
    >>> program
    The dual LP under Discounted(0.5): 2 variables, 1 constraint
    maximize x[s, safe] + 4 x[s, bold]
    subject to
      balance[s]: 0.5 x[s, safe] + 0.5 x[s, bold] = 1
      every variable >= 0
    >>> program.solve(constraints=[program.occupancy[program.index("s", "bold")] <= 0.5]).policy["s"]
    {'safe': 0.75, 'bold': 0.25}
    """
    if form not in ("dual", "primal"):
        raise unknown("form", form, ["dual", "primal"])
    return Program(*pose(mdp, criterion, maximize, minimize, limits, start), form)


def _is_identity(matrix: Sparse, constant: Floats) -> bool:
    rows, columns = matrix.shape
    return rows == columns and not (matrix - sp.eye_array(rows)).count_nonzero() and not np.any(constant)
