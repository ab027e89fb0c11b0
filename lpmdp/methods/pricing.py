"""Finds the best policy at given prices by dynamic programming, and measures it as a column."""

from dataclasses import replace

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria.base import Plan, Process, Transient
from lpmdp.dp.proper import Loop
from lpmdp.dp.search import Search
from lpmdp.methods.master import Column
from lpmdp.policy.rule import Rule
from lpmdp.tolerances import TERMS

_TRACE = 1e-30  # stands for a flow that the graph shows to exist, but that a solve lost


class Pricer:
    """Each search starts from the one before. If ``proven``, the flows of its columns are checked.

    Attributes
    ----------
    precision
        The flow that a column may leave unbalanced.
    by_values
        Whether columns are measured by their values. In a chain that mixes very slowly those keep digits that flows
        lose, at the cost of a solve for each row.
    """

    def __init__(self, process: Process, precision: float = TERMS, proven: bool = False):
        self.process, self.precision, self.by_values = process, precision, False
        self._find_visits = process.proven_visits if proven else process.visits
        self.plan: Plan | None = None
        self._visits: Floats | None = None
        self._stationary = isinstance(process, Transient) and process.periods is None

    def resume(self, columns: list[Column], weights: Floats) -> None:
        """Has the next search of a large model start instead from the policy that is best for these weights."""
        if not self._stationary or self.plan is None or self.process.modest:
            return
        if policies := [column for column in columns if column.shares is None]:
            column = max(policies, key=lambda known: weights @ known.totals[: len(weights)])
            self.plan = self.plan._replace(rule=column.rule)
            self._visits = self._visits if column.visits is None else column.visits

    def optimise(self, weights: Floats, accuracy: float, loss: float = 0.0, ceiling: float = -np.inf) -> Plan:
        """The best plan for a weighted sum of the rows, to a relative accuracy. Raises `Loop` if there is no best.

        The search also stops once the policy seems to fall short by no more than ``loss``, or once no policy can earn
        more than ``ceiling``.
        """
        process = self.process
        search = Search(tolerance=0.0 if process.modest or accuracy < TERMS else accuracy, ceiling=ceiling)
        if loss and self._stationary and self._visits is not None:
            total = process.team.sum(self._visits)
            mostly_visited = (0.9 / total) * self._visits + 0.1 / process.team.add(len(self._visits))
            search = replace(search, weights=mostly_visited, residual=loss / total)
        self.plan = process.optimise(process.reward(weights), search, self.plan)
        return self.plan

    def best(self, weights: Floats, accuracy: float, loss: float = 0.0) -> Column:
        """The best policy as a column, or a loop that pays."""
        try:
            return self.column(self.optimise(weights, accuracy, loss).rule)
        except Loop as loop:
            return Column.of_loop(self.process, loop)

    def column(self, rule: Rule, guess: Floats | None = None) -> Column:
        process = self.process
        visits = self._find_visits(rule, self.precision, self._visits if guess is None else guess)
        if self._stationary and not all(row.bound for row in process.rows[1:]):
            # Against a bound of 0 any flow at all counts, and only the graph can tell it from rounding.
            visits = np.where(process.reached(rule), np.where(visits > 0, visits, _TRACE), 0)
        column, self._visits = Column.of(process, rule.pairs, visits), visits
        if self.by_values:
            column.totals = process.measure(rule)
        column.visits = visits if process.periods is None else None
        return column
