"""The flow LP with a binary for each decision: the best deterministic policy, as far as HiGHS can tell."""

from math import inf
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.errors import ConvergenceError
from lpmdp.lp import highs
from lpmdp.lp.rational import Unbounded
from lpmdp.lp.whole import Scaled, matrices

_EASE = 1e-7  # limits are eased by this share, so that HiGHS's tolerances never lose a policy that just meets them
_MARGIN = 1e-5  # added to each bound on a flow, for the same reason
_MOST_FLOW = 1e6  # a larger bound, times the tolerance on a binary, would let through a flow that matters
_LARGEST = 1e10
_TIGHTENING_WORK = 3e7  # variables times entries
_INFEASIBLE = ("Infeasible", "Bound on objective reached")


class Links(NamedTuple):
    """How flows depend on decisions: the binaries, of which each situation takes one.

    Attributes
    ----------
    decision
        That of each flow variable, or -1 for one that must be 0.
    situation
        That of each decision.
    ceiling
        The most that a deterministic policy can put through each variable, if known, for a start of mass 1.
    groups
        Sets of variables whose sum may have a bound.
    stops
        The balance rows of the states in which a policy can stay for ever and earn nothing.
    idle, onward
        Stops by the decisions that earn nothing there. And each transition of those, as ``(stop, decision, stop)``.
    """

    decision: Ints
    situation: Ints
    ceiling: Floats
    groups: list[Mask]
    stops: Ints
    idle: Sparse
    onward: Ints


class Proposal(NamedTuple):
    """HiGHS's choice of decisions, the flow through each, and its bound on the objective."""

    chosen: Floats
    flow: Floats
    bound: float


def is_delicate(scaled: Scaled) -> bool:
    """Whether some numbers are so far from 1 that HiGHS's tolerances could hide the best policy."""
    sizes = np.abs(np.concatenate([scaled.balance.data, scaled.supply, scaled.rows.data, scaled.bounds]))
    return bool((np.abs(np.log10(sizes[sizes > 0])) > 5).any())


class IntegerProgram:
    """Objectives are those of the process, without its constant."""

    def __init__(self, scaled: Scaled, links: Links):
        self._scaled, self._links = scaled, links
        self.unit = float(scaled.flow_unit * scaled.units[0])
        n, self._count = scaled.balance.shape[0], len(links.stops)
        stopping = sp.csr_array((np.ones(self._count), (links.stops, np.arange(self._count))), (n, self._count))
        self._balance = sp.hstack([scaled.balance, stopping], format="csr")
        self._rows = sp.hstack([scaled.rows, sp.csr_array((len(scaled.units), self._count))], format="csr")
        # A huge penalty, or a huge use of a limit, is made only large. That lets no policy out.
        harm = np.append(-1, scaled.sides).repeat(np.diff(self._rows.indptr))
        self._rows.data = np.where(harm * self._rows.data > _LARGEST, harm * _LARGEST, self._rows.data)
        ease = _EASE * np.abs(scaled.bounds)
        self._floors = np.where(scaled.sides <= 0, scaled.bounds - ease, -inf)
        self._caps = np.where(scaled.sides >= 0, scaled.bounds + ease, inf)
        self._mass = 1 / scaled.flow_unit
        ceiling = np.where(links.ceiling <= _MOST_FLOW, links.ceiling * self._mass, inf) * (1 + _MARGIN)
        self._upper = np.append(np.where(links.decision >= 0, ceiling, 0), np.full(self._count, self._mass))
        self._choosing = np.append(np.bincount(links.situation)[links.situation] > 1, False)[links.decision]
        self._cuts: list[Ints] = []

        # The objective is measured from the LP's values. Rewards that share a large offset then still differ.
        reward, n_flows = self._rows[[0]].toarray()[0], len(self._upper)
        lower, upper = (np.concatenate([scaled.supply, [-inf], side]) for side in (self._floors, self._caps))
        upper[n] = inf
        whole = highs.Matrices(
            -reward, np.zeros(n_flows), self._upper, sp.vstack([self._balance, self._rows]), lower, upper
        )
        if (relaxation := highs.load(whole, presolve="off")) is None:
            raise ConvergenceError("The model's numbers span more than HiGHS can take. Leave out deterministic=True.")
        self._relaxation, root = relaxation, highs.run(relaxation)
        values = -root.duals[:n] if root.optimal else np.zeros(n)
        self._gain, self._offset = reward - self._balance.T @ values, float(scaled.supply @ values)
        self._gain[np.abs(self._gain) <= 1e-13 * (np.abs(reward) + abs(self._balance).T @ np.abs(values))] = 0
        self._scale = float(np.median(np.abs(self._gain[self._gain != 0]).tolist() or 1))
        relaxation.setOptionValue("simplex_strategy", 4)  # the primal method, since only the costs change from now on

    @property
    def loose(self) -> bool:
        """Whether some flow has no bound to tie it to its decision. The program is then a relaxation."""
        return bool((self._upper[: len(self._choosing)][self._choosing] > _MOST_FLOW * self._mass).any())

    def tighten(self, least: float) -> None:
        """Bounds each flow by the most that the LP allows with at least this objective."""
        n, n_flows = self._balance.shape
        floor = least / self.unit
        self._relaxation.changeRowBounds(n, floor - _EASE * (1 + abs(floor)), inf)
        groups = [np.flatnonzero(group) for group in self._links.groups]
        if np.count_nonzero(self._choosing) * self._balance.nnz <= _TIGHTENING_WORK:
            groups += list(np.flatnonzero(self._choosing)[:, None])
        for group in groups:
            cost = np.zeros(n_flows)
            cost[group] = -1
            self._relaxation.changeColsCost(n_flows, np.arange(n_flows, dtype=np.int32), cost)
            if (outcome := highs.run(self._relaxation)).optimal:
                self._upper[group] = np.minimum(self._upper[group], outcome.x[group].sum() * (1 + _MARGIN) + _MARGIN)
        self._matrices = self._written(self._upper)

    def exclude(self, decisions: Ints) -> None:
        """Forbids taking all of these decisions together."""
        self._cuts.append(decisions)

    def solve(self, barred: Mask, least: float, gap: float, most_flow: float = inf) -> Proposal | None:
        """The best choice without the barred decisions, or ``None`` if none has more than the least objective.

        With ``most_flow`` it only tries the policies whose flows stay below that. Without, it raises `Unbounded` if
        flow that is tied to no decision can go round a loop that pays.
        """
        links, n_flows, unit = self._links, len(self._upper), self.unit * self._scale
        problem = self._matrices if most_flow == inf else self._written(np.minimum(self._upper, most_flow * self._mass))
        upper, sizes = problem.upper.copy(), [len(cut) for cut in self._cuts]
        upper[np.flatnonzero(barred[links.decision])] = upper[n_flows + np.flatnonzero(barred)] = 0
        entries = n_flows + np.concatenate([np.zeros(0, int), *self._cuts])
        cuts = sp.csr_array((np.ones(len(entries)), entries, np.cumsum([0, *sizes])), (len(sizes), len(upper)))
        problem = problem._replace(
            upper=upper,
            matrix=sp.vstack([problem.matrix, cuts]),
            row_lower=np.append(problem.row_lower, np.full(len(sizes), -inf)),
            row_upper=np.append(problem.row_upper, np.subtract(sizes, 1)),
        )
        options: dict[str, Any] = {"mip_rel_gap": 0.0, "mip_abs_gap": gap / unit, "mip_feasibility_tolerance": 1e-9}
        options |= {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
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

    def _written(self, upper: Floats) -> highs.Matrices:
        import cvxpy as cp

        links, n_flows, n_decisions = self._links, len(self._links.decision), len(self._links.situation)
        flow = cp.Variable(len(upper), bounds=[np.zeros(len(upper)), upper], name="occupancy")
        chosen = cp.Variable(n_decisions, boolean=True, name="chosen")
        by_situation = sp.csr_array((np.ones(n_decisions), (links.situation, np.arange(n_decisions))))
        constraints = [self._balance @ flow == self._scaled.supply, by_situation @ chosen == 1]
        for sign, bounds in ((1, self._caps), (-1, -self._floors)):
            if (rows := np.flatnonzero(bounds < inf)).size:
                constraints.append(sign * self._rows[rows + 1] @ flow <= bounds[rows])
        if (tied := np.flatnonzero(self._choosing & (upper[:n_flows] <= _MOST_FLOW * self._mass))).size:
            constraints.append(flow[tied] <= cp.multiply(upper[tied], chosen[links.decision[tied]]))
        if self._count:  # flow may stop only where the chosen actions keep it for ever among those that earn nothing
            stays, (here, decision, there) = cp.Variable(self._count, nonneg=True, name="stays"), links.onward
            constraints += [flow[n_flows:] <= self._mass * stays, stays <= links.idle @ chosen]
            constraints.append(stays[here] + chosen[decision] - 1 <= stays[there])
        return matrices(cp.Problem(cp.Maximize(self._gain / self._scale @ flow), constraints))
