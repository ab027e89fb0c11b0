"""The big-M mixed-integer program for the best deterministic policy.

It is the occupancy LP with a binary ``y`` for each decision. The binaries of each decision point sum to 1, and
``z <= M y`` ties each flow to its binary. Each ``M`` is tightened by maximising that flow over the LP relaxation. A
flow with no usable ``M`` stays untied, so the program is a relaxation and its answers are only proposals.
"""

from math import inf
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.errors import ConvergenceError
from lpmdp.lp import convex, highs
from lpmdp.lp.result import Unbounded
from lpmdp.lp.statement import Statement
from lpmdp.lp.whole import Scaled, matrices

_WIDENING = 1e-7  # limits are relaxed by this share, so that HiGHS's tolerances lose no policy that just meets them
_MARGIN = 1e-5  # added to each big-M, for the same reason
_LARGEST_BIG_M = 1e6  # a larger one, times the tolerance on a binary, would let through a flow that matters
_LARGEST_COEFFICIENT = 1e10  # penalties and uses of a limit are clipped to this
_TIGHTENING_WORK = 3e7  # variables times entries: up to here, each big-M is tightened by an LP of its own
_COST_NOISE = 1e-13  # a reduced cost within this share of its terms is the error of HiGHS's duals
_INFEASIBLE = ("Infeasible", "Bound on objective reached")


class Links(NamedTuple):
    """How the flows depend on the decisions: the binaries, of which each decision point takes exactly one.

    Attributes
    ----------
    decision
        The decision of each flow variable, or -1 for a variable that must be 0.
    point
        The decision point of each decision.
    big_m
        The most that a deterministic policy can put through each variable, if known, for a start of mass 1.
    groups
        Sets of variables whose sum may have a bound, which is then a big-M for each of them.
    stops
        The balance rows of the states in which a policy can stay for ever and earn nothing.
    idle
        A 0-1 matrix of stops by decisions, which marks the decisions that earn nothing at each stop.
    onward
        The transitions of those decisions, each a column ``(stop, decision, next stop)``.
    """

    decision: Ints
    point: Ints
    big_m: Floats
    groups: list[Mask]
    stops: Ints
    idle: Sparse
    onward: Ints


class Proposal(NamedTuple):
    """HiGHS's choice of decisions, the flow through each, and its bound on the objective."""

    chosen: Floats
    flow: Floats
    bound: float


def is_badly_scaled(scaled: Scaled) -> bool:
    """Whether some numbers are so far from 1 that HiGHS's tolerances could hide the best policy."""
    flows = scaled.statement
    sizes = np.abs(np.concatenate([flows.matrix.data, flows.right, flows.cost]))
    return bool(((sizes > 0) & (sizes < _MARGIN) | (sizes > 1 / _MARGIN)).any())


def _relaxed(scaled: Scaled, stops: Ints) -> Statement:
    """The scaled LP with a further variable for the flow that stops at each of ``stops``, and with looser limits.

    Huge penalties and huge uses of a limit are clipped, and the limits are widened. Neither excludes any policy.
    """
    flows, n = scaled.statement, scaled.n_balance
    matrix = flows.matrix.tocsr()
    caps, floors = (n + np.flatnonzero(side * flows.sides[n:] >= 0) for side in (1, -1))
    rows = np.concatenate([caps, floors])
    signs = np.repeat([1.0, -1.0], [len(caps), len(floors)])
    limits = sp.csr_array(sp.diags_array(signs) @ matrix[rows])
    limits.data = np.minimum(limits.data, _LARGEST_COEFFICIENT)
    bounds = signs * flows.right[rows] + _WIDENING * np.abs(flows.right[rows])
    stopping = sp.csr_array((np.ones(len(stops)), (stops, np.arange(len(stops)))), (n, len(stops)))
    cost = np.append(np.maximum(flows.cost, -_LARGEST_COEFFICIENT), np.zeros(len(stops)))
    matrix = sp.block_array([[matrix[:n], stopping], [limits, None]], format="csr")
    sides = np.repeat([0, 1], [n, len(rows)])
    return Statement(1, cost, 0.0, matrix, sides, np.append(flows.right[:n], bounds), np.ones(len(cost), int))


class IntegerProgram:
    """The program, its LP relaxation and its cuts. Objectives are those of the occupancy LP, without its constant."""

    def __init__(self, scaled: Scaled, links: Links):
        self._links = links
        self.unit = scaled.flow_unit * scaled.objective_unit
        self._flows = flows = _relaxed(scaled, links.stops)
        self._n_stops = len(links.stops)
        self._mass = 1 / scaled.flow_unit
        big_m = np.where(links.big_m <= _LARGEST_BIG_M, links.big_m * self._mass, inf) * (1 + _MARGIN)
        self._upper = np.append(np.where(links.decision >= 0, big_m, 0), np.full(self._n_stops, self._mass))
        # The flow variables whose decision point has more than one decision.
        self._has_choice = np.append(np.bincount(links.point)[links.point] > 1, False)[links.decision]
        self._cuts: list[Ints] = []

        # The relaxation has the objective as a last row, so that `tighten` can ask for at least some value.
        reward, n = flows.cost, scaled.n_balance
        lower = np.append(np.where(flows.sides == 0, flows.right, -inf), -inf)
        matrix = sp.vstack([flows.matrix, sp.csr_array(reward[None])])
        whole = highs.Matrices(-reward, np.zeros(len(reward)), self._upper, matrix, lower, np.append(flows.right, inf))
        if (relaxation := highs.load(whole, presolve="off")) is None:
            raise ConvergenceError("The model's numbers span more than HiGHS can take. Leave out deterministic=True.")
        self._relaxation = relaxation
        root = highs.run(relaxation)
        highs.set_options(relaxation, highs.PRIMAL_SIMPLEX)

        # The objective uses the relaxation's reduced costs, so that rewards with a large common offset still differ.
        balance, values = flows.matrix[:n], -root.duals[:n] if root.optimal else np.zeros(n)
        reduced = reward - balance.T @ values
        reduced[np.abs(reduced) <= _COST_NOISE * (np.abs(reward) + abs(balance).T @ np.abs(values))] = 0
        self._reduced_costs, self._offset = reduced, float(flows.right[:n] @ values)
        self._scale = float(np.median(np.abs(reduced[reduced != 0]).tolist() or 1))

    @property
    def lacks_big_m(self) -> bool:
        """Whether some flow has no big-M row to tie it to its decision."""
        return bool((self._upper[: len(self._has_choice)][self._has_choice] > _LARGEST_BIG_M * self._mass).any())

    def tighten(self, least: float) -> None:
        """Bound tightening: lowers each big-M to the most that the relaxation allows with at least this objective."""
        objective_row, n_flows = self._flows.matrix.shape
        floor = least / self.unit
        self._relaxation.changeRowBounds(objective_row, floor - _WIDENING * (1 + abs(floor)), inf)
        groups = [np.flatnonzero(group) for group in self._links.groups]
        if np.count_nonzero(self._has_choice) * self._flows.matrix.nnz <= _TIGHTENING_WORK:
            groups += list(np.flatnonzero(self._has_choice)[:, None])
        for group in groups:
            cost = np.zeros(n_flows)
            cost[group] = -1
            highs.set_costs(self._relaxation, cost)
            if (outcome := highs.run(self._relaxation)).optimal:
                self._upper[group] = np.minimum(self._upper[group], outcome.x[group].sum() * (1 + _MARGIN) + _MARGIN)
        self._matrices = self._build(self._upper)

    def exclude(self, decisions: Ints) -> None:
        """Adds a no-good cut, which forbids taking all of these decisions together."""
        self._cuts.append(decisions)

    def solve(self, barred: Mask, least: float, gap: float, most_flow: float = inf) -> Proposal | None:
        """The best choice without the barred decisions, or ``None`` if none has an objective above ``least``.

        With ``most_flow`` it only tries the policies whose flows stay below that. Without, it raises `Unbounded` if
        flow that is tied to no decision can go round a cycle of positive reward.
        """
        links, n_flows = self._links, len(self._upper)
        unit = self.unit * self._scale
        problem = self._matrices if most_flow == inf else self._build(np.minimum(self._upper, most_flow * self._mass))
        upper = problem.upper.copy()
        sizes = [len(cut) for cut in self._cuts]
        upper[np.flatnonzero(barred[links.decision])] = upper[n_flows + np.flatnonzero(barred)] = 0
        entries = n_flows + np.concatenate([np.zeros(0, int), *self._cuts])
        cuts = sp.csr_array((np.ones(len(entries)), entries, np.cumsum([0, *sizes])), (len(sizes), len(upper)))
        problem = problem._replace(
            upper=upper,
            matrix=sp.vstack([problem.matrix, cuts]),
            row_lower=np.append(problem.row_lower, np.full(len(sizes), -inf)),
            row_upper=np.append(problem.row_upper, np.subtract(sizes, 1)),
        )
        options = highs.gap_options(0.0, gap / unit)
        options["primal_feasibility_tolerance"] = options["dual_feasibility_tolerance"] = highs.INTEGER_TOLERANCE
        options["objective_bound"] = (self._offset * self.unit - least) / unit
        outcome = highs.solve(problem, **options)
        if outcome.status in _INFEASIBLE:
            return None
        if "unbounded" in outcome.status.lower():
            raise Unbounded
        if not outcome.optimal:
            raise ConvergenceError(
                f"HiGHS ended its search for a deterministic policy with the status {outcome.status!r}. "
                "Bring the model's numbers nearer to each other in size, or leave out deterministic=True."
            )
        monitor.check()
        flow = np.bincount(links.decision + 1, outcome.x[: len(links.decision)], len(barred) + 1)[1:] / self._mass
        bound = self._offset * self.unit - outcome.highs.getInfo().mip_dual_bound * unit
        return Proposal(outcome.x[n_flows : n_flows + len(barred)], flow, bound)

    def _build(self, upper: Floats) -> highs.Matrices:
        """The program without cuts, for these upper bounds on the flows."""
        import cvxpy as cp

        links, n_flows, n_decisions = self._links, len(self._links.decision), len(self._links.point)
        flow = cp.Variable(len(upper), bounds=[np.zeros(len(upper)), upper], name="occupancy")
        chosen = cp.Variable(n_decisions, boolean=True, name="chosen")
        by_point = sp.csr_array((np.ones(n_decisions), (links.point, np.arange(n_decisions))))
        constraints = [*(row for _, row in convex.constraints(self._flows, flow)), by_point @ chosen == 1]
        if (tied := np.flatnonzero(self._has_choice & (upper[:n_flows] <= _LARGEST_BIG_M * self._mass))).size:
            constraints.append(flow[tied] <= cp.multiply(upper[tied], chosen[links.decision[tied]]))
        if self._n_stops:  # flow may stop only where the chosen actions keep it for ever among those that earn nothing
            stays = cp.Variable(self._n_stops, nonneg=True, name="stays")
            here, decision, there = links.onward
            constraints += [flow[n_flows:] <= self._mass * stays, stays <= links.idle @ chosen]
            constraints.append(stays[here] + chosen[decision] - 1 <= stays[there])
        return matrices(cp.Problem(cp.Maximize(self._reduced_costs / self._scale @ flow), constraints))
