"""The occupancy LP with some flows fixed at 0, solved again from the last basis, with a bound that is checked.

For any multipliers ``u`` of the rows ``A z <= b``, every flow has ``c z <= b u + (c - A' u) z``. HiGHS only suggests
``u``. The reduced costs ``c - A' u`` are computed here, and any that is positive is charged to the bound. Infeasibility
is shown in the same way from a dual ray, with ``c = 0``.
"""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.lp import highs
from lpmdp.lp.whole import Scaled
from lpmdp.tolerances import LIMIT

_ROUNDING = 1e-13  # a reduced cost within this share of its terms is the rounding error of a solve with the basis
_QUICK_ENTRIES = 20_000  # up to here a solve takes milliseconds, so it need not be open to interruption
_PIVOTS_PER_ROW = 50  # a solve that takes more is cycling
_WELL_SCALED = 1e5  # HiGHS's absolute tolerances suit numbers within this factor of 1
_PAST_CUTOFF = 1e-6
"""HiGHS stops this share beyond the cutoff: far enough to pass the check, and before an infeasible LP drives its
multipliers out of range."""
_OPTIONS = {"presolve": "off", "simplex_dual_edge_weight_strategy": 1}  # exact weights cost more than they save
_RAY_OPTIONS = {"small_matrix_value": 1e-9}
"""HiGHS takes a smaller entry of a dual ray's row as 0. At 1e-12 rounding spoils its test of the ray, and it gives no
answer. This is set after loading, which would drop such entries from the matrix too."""


class Restricted(NamedTuple):
    """A bound on the objective, and HiGHS's flow if it has one.

    The bound is ``-inf`` if there is no flow, and ``inf`` if the LP is unbounded or HiGHS's answer is in doubt. The
    flow of an unbounded LP is a ray.
    """

    bound: float
    flow: Floats | None = None


class RestrictedLP:
    """The scaled LP, with a further variable for the flow that stops at each of the balance rows ``stops``.

    The limits are widened by their tolerance. Objectives are those of the occupancy LP, without its constant.

    Parameters
    ----------
    most_flow
        For each of the LP's own variables, a bound on the sum of all those that have one, or ``inf``.
    """

    def __init__(self, scaled: Scaled, stops: Ints, most_flow: Floats):
        flows, n = scaled.statement, scaled.n_balance
        self.unit, self._flow_unit = scaled.flow_unit * scaled.objective_unit, scaled.flow_unit
        stopping = sp.csr_array((np.ones(len(stops)), (stops, np.arange(len(stops)))), (len(flows.right), len(stops)))
        matrix = sp.hstack([flows.matrix, stopping], format="csc")
        self._cost, self._columns = np.append(flows.cost, np.zeros(len(stops))), sp.csr_array(matrix.T)
        self._sizes = abs(self._columns)
        self._most_flow = np.append(most_flow, np.ones(len(stops))) / scaled.flow_unit
        self._right, self._sides = flows.right, flows.sides
        self._slack = LIMIT * np.abs(flows.right) * (np.arange(len(flows.right)) >= n)
        self._usable = np.ones(len(self._cost), bool)
        self._quick = matrix.nnz <= _QUICK_ENTRIES

        self.idle: Mask = (self._cost == 0) & (self._sizes[:, n:].sum(axis=1) == 0)
        """The variables that count neither in the objective nor in a limit."""

        lower = np.where(flows.sides <= 0, flows.right - self._slack, -inf)
        upper = np.where(flows.sides >= 0, flows.right + self._slack, inf)
        zeros = np.zeros(len(self._cost))
        problem = highs.Matrices(-self._cost, zeros, zeros + inf, matrix, lower, upper)
        self._highs = highs.load(problem, simplex_iteration_limit=_PIVOTS_PER_ROW * len(lower), **_OPTIONS)
        if self._highs is not None:
            highs.set_options(self._highs, _RAY_OPTIONS)

    @property
    def is_badly_scaled(self) -> bool:
        """Whether some numbers are so far from 1 that a rounding error could hide the best policy."""
        sizes = np.abs(np.concatenate([self._sizes.data, self._right, self._cost]))
        return bool(((sizes > 0) & (sizes < 1 / _WELL_SCALED) | (sizes > _WELL_SCALED)).any())

    def solve(self, usable: Mask, cutoff: float, repair: Callable[[Floats], Floats]) -> Restricted:
        """The LP over the ``usable`` variables, solved only until its bound falls to ``cutoff``.

        ``repair`` may change the multipliers before they are checked.
        """
        if self._highs is None:
            return Restricted(inf)
        changed = np.flatnonzero(usable != self._usable).astype(np.int32)
        self._highs.changeColsBounds(len(changed), changed, np.zeros(len(changed)), np.where(usable[changed], inf, 0))
        self._usable = usable
        highs.set_options(self._highs, {"objective_bound": (_PAST_CUTOFF * abs(cutoff) - cutoff) / self.unit})
        for _ in range(2):
            outcome = highs.run(self._highs, quick=self._quick)
            flow = outcome.x * self._flow_unit if outcome.optimal else None
            bound = self._bound(self._cost, repair(-outcome.duals), outcome.x) * self.unit
            if bound <= cutoff or (outcome.optimal and bound < inf):
                return Restricted(bound, flow)
            if outcome.status == "Unbounded":
                _, found, ray = self._highs.getPrimalRay()
                return Restricted(inf, np.abs(ray) if found else None)
            if outcome.status == "Infeasible":
                _, found, ray = self._highs.getDualRay()
                if found and self._bound(0 * self._cost, repair(-np.asarray(ray)), 0 * self._cost) < 0:
                    return Restricted(-inf)
            self._highs.clearSolver()  # the errors of many updates may have built up, so start afresh
        return Restricted(inf, flow)

    def _bound(self, cost: Floats, multipliers: Floats, flow: Floats) -> float:
        """The bound that these multipliers give, or ``inf``.

        A positive reduced cost is charged for the most flow that it could carry. Where nothing bounds that flow, it
        must be within rounding of 0, and is charged for HiGHS's own flow.
        """
        multipliers = np.where(multipliers * self._sides < 0, 0.0, multipliers)
        sizes = np.abs(multipliers)
        reduced = np.where(self._usable, cost - self._columns @ multipliers, -inf)
        total_size = np.abs(self._right) @ sizes
        positive = np.flatnonzero(~(reduced <= 0))
        bounded = positive[self._most_flow[positive] < inf]
        unbounded = positive[self._most_flow[positive] == inf]
        if len(unbounded):
            terms = np.abs(cost) + self._sizes @ sizes + total_size
            if not (reduced[unbounded] <= _ROUNDING * terms[unbounded]).all():
                return inf
        charge = (reduced[bounded] * self._most_flow[bounded]).max(initial=0.0)
        charge += reduced[unbounded] @ np.abs(flow[unbounded]) + _ROUNDING * total_size
        bound = float(self._right @ multipliers + self._slack @ sizes + charge)
        return bound if bound < inf else inf  # NaN is no bound
