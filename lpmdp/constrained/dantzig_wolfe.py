"""Dantzig-Wolfe decomposition of the occupancy LP, with dual smoothing (Wentges).

Every flow is a convex combination of deterministic policies' flows, plus extreme rays. The restricted master optimises
over the columns found so far, and its duals are prices ``p`` for the limits ``C z <= d``. Pricing solves the MDP with
reward ``r - p C``, which gives the next column and the Lagrangian bound ``L(p) = max (r - p C) z + p d``.

Phase I minimises the violation of the limits, and calls them infeasible only with a proof. In phase II the optimum lies
between the master's value and the least ``L(p)``, and columns are added until the two meet.
"""

from contextlib import suppress

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.certify import dual_bound
from lpmdp.constrained.master import SMOOTHING, Bounds, Column, Master, MasterSolution
from lpmdp.constrained.pricing import Pricer
from lpmdp.dp.proper import UnboundedRay
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.formulations.occupancy_lp import DPResult, OccupancyLP, TransientLP
from lpmdp.lp.rational import Unbounded
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT, TERMS

_PENALTIES = (64, 4, 0.25)  # phase I's weight on the limits, relative to the objective; tried from the last
_ROUGH_ACCURACY = 0.2  # the proven accuracy of early pricing, whose policy is usually far better than that
_FIRST_PRECISION = 3e-4  # the flow that an early column may leave unbalanced
_LOSS_PER_GAP = 0.1  # rough pricing may fall short of the best column by this share of the present gap
_QUASI_NEWTON_ACCURACY = 1e-3  # the accuracy of pricing during quasi-Newton steps


class DantzigWolfe:
    """The restricted master, the pricer and the best Lagrangian bound so far.

    Attributes
    ----------
    centre
        The stability centre: the prices with the least Lagrangian bound so far.
    limits_seem_slack
        Whether the best policy that ignores the limits seems to meet them.
    """

    def __init__(self, lp: OccupancyLP, tolerance: float):
        self.lp, self.tolerance, self.master = lp, tolerance, Master(lp)
        exact = lp.modest or not isinstance(lp, TransientLP) or not self.master.bounds.stated.all()
        self.pricer = Pricer(lp, TERMS if exact else _FIRST_PRECISION)
        self.centre = np.zeros(len(lp.rows) - 1)
        self._bound = np.inf  # the Lagrangian bound at the centre
        self._bound_is_estimate = False  # whether it comes from inexact pricing or inexact columns
        self._target_bound = -np.inf  # a bound that would close the gap
        self._size = 0.0  # the size of the objective's terms, which gaps are relative to
        self._relaxation = 0.0  # the relative amount by which `relax_limits` has relaxed the limits
        self._in_use: list[Column] = []  # the columns of the master's latest solution
        self._most_rounds = 500 + 200 * len(lp.rows)
        column = self._price(1.0, self.centre, _ROUGH_ACCURACY)[0]
        if column.ray is None:
            self._size = column.sizes[0]
        else:  # the objective alone has no bound, so begin with any policy
            self._price(0.0, self.centre, 1.0)
        excess = self.master.bounds.excess(column.totals, column.sizes)
        self.limits_seem_slack = column.ray is None and bool((excess <= 0).all())

    def optimal(self, prices: Floats) -> DPResult:
        """Solves the pricing problem accurately enough to prove the Lagrangian bound of these prices."""
        weights, accuracy = self._pricing_problem(1.0, prices, self.tolerance / 4)
        return self.pricer.optimise(weights, accuracy, ceiling=self._ceiling(prices))

    def quasi_newton(self) -> DecisionRule | None:
        """Minimises the Lagrangian bound over the prices by L-BFGS-B, and returns the best rule at the best prices.

        With many limits the master needs thousands of columns, but the bound of a large model is nearly smooth.
        """
        from scipy.optimize import minimize

        bounds, size = self.master.bounds, self._size
        rules: list[DecisionRule] = []
        if not size:
            return None
        self._bound = np.inf
        units = np.maximum(np.abs(bounds.stated), self.master.columns[0].sizes[1:] / 10)
        units = np.where(units > 0, units, 1) * 10 * len(units) ** 0.5  # so that the first step is a cautious one

        def bound(scaled: Floats) -> tuple[float, Floats]:
            column, lagrangian, _ = self._price(1.0, scaled * size / units, _QUASI_NEWTON_ACCURACY)
            if lagrangian <= self._bound:
                rules[:] = [column.rule]
            return min(lagrangian / size, 1e9), (bounds.levels - column.totals[1:]) / units

        ranges = [(-1e6 * (side <= 0), 1e6 * (side >= 0)) for side in bounds.sides]
        options = {"maxfun": 80, "maxls": 6, "ftol": _QUASI_NEWTON_ACCURACY / 1000, "gtol": 0, "maxcor": 30}
        minimize(bound, bounds.sides / len(units) ** 0.5, method="L-BFGS-B", jac=True, bounds=ranges, options=options)
        return rules[0] if rules else None

    def phase_one(self) -> None:
        """Adds columns until a convex combination meets the limits, or raises with a proof that none can."""
        master, stated = self.master, self.master.bounds.stated
        accuracy = _ROUGH_ACCURACY
        penalties = list(_PENALTIES) if self._size else []
        for _ in range(self._most_rounds):
            if (solution := master.least_violation()) is None:
                break
            if solution.value >= -LIMIT / 100:
                master.relaxation = -solution.value
                return
            priced_bounds = np.abs(solution.prices * stated).sum()
            if penalties and priced_bounds:
                # Keep the objective in the pricing problem: such policies are quicker to find, and of use in phase II.
                penalty = penalties[-1] * self._size
                loss = -solution.value * penalty * _LOSS_PER_GAP
                column = self._price(1.0, solution.prices * (penalty / priced_bounds), accuracy, loss)[0]
                # Unless the column halves the priced violation, go on to the next penalty.
                if not solution.value / 2 < self._lagrangian(column, 0.0, solution.prices) < np.inf:
                    penalties.pop()
                continue
            _, lagrangian, new = self._price(0.0, solution.prices, accuracy)
            tolerated = 0.9 * LIMIT * float(np.abs(solution.prices * stated).sum())
            goal = -(lagrangian + tolerated) / 2
            if lagrangian < -tolerated and self._proves_infeasible(solution.prices, goal, tolerated):
                names = list(dict.fromkeys(row.name for row, p in zip(self.lp.rows[1:], solution.prices) if p))
                raise InfeasibleError(f"No policy meets the limits {', '.join(map(repr, names))}.", names)
            if not new:
                if accuracy == 0 and -solution.value < LIMIT:
                    master.relaxation = -solution.value
                    return
                if accuracy == 0 and self.pricer.by_values:
                    break
                self.measure_to(0.0, by_values=accuracy == 0)
                accuracy = 0.0
        raise ConvergenceError("float64 is too coarse to tell whether these limits can be met. Loosen them a little.")

    def _proves_infeasible(self, prices: Floats, goal: float, tolerated: float) -> bool:
        """Whether these prices prove that every policy exceeds the limits by more than is tolerated."""
        try:
            dp_result = self.pricer.optimise(np.append(0.0, -prices), 0.0)
        except UnboundedRay:
            return False
        return dual_bound(self.lp, 0.0, prices, dp_result, goal) < -tolerated

    def phase_two(self, target: float, rough: bool) -> MasterSolution | None:
        """Adds columns until the master's value is within the relative gap ``target`` of the bound, or none is new.

        If ``rough``, pricing stops early and the bound is only an estimate.
        """
        full_smoothing = max(SMOOTHING, 1 - len(self.centre) ** -0.5)
        smoothing = full_smoothing
        accuracy = min(100 * target, _ROUGH_ACCURACY) if rough else target / 4
        solution = None
        for _ in range(self._most_rounds):
            try:
                latest = self.master.best(self.centre if solution is None else solution.prices)
            except Unbounded:
                raise self._unbounded_error() from None
            if latest is None:
                break
            solution = latest
            self._size = latest.size
            self._in_use = [column for _, column in latest.parts]
            gap = self._bound - solution.value
            monitor.report(max(gap, 0.0))
            if self._bound_is_estimate and (not rough or gap < -target * solution.size):
                self._bound = np.inf  # discard the estimate, and price the centre accurately
                self._bound_is_estimate = False
                self._price(1.0, self.centre, min(accuracy, self.tolerance))
                continue
            if gap <= target * solution.size:
                break
            toward_centre = smoothing * (self.centre - solution.prices) if self._bound < np.inf else 0
            prices = solution.prices + toward_centre
            dp_result = None
            if not (self.lp.modest or isinstance(self.lp, TransientLP)):
                self._target_bound = solution.value + target * solution.size
                weights, needed = self._pricing_problem(1.0, prices, accuracy)
                with suppress(UnboundedRay):
                    dp_result = self.pricer.optimise(weights, needed, ceiling=self._ceiling(prices))
                if dp_result is not None and self._closes_gap(prices, dp_result):
                    break
            loss = min(gap, solution.size) * _LOSS_PER_GAP if rough else 0.0
            column, _, new = self._price(1.0, prices, accuracy, loss, dp_result)
            if not new and not smoothing:
                break
            # After a mispricing, where the column does little at the master's own prices, price at those next.
            useful = new and self._lagrangian(column, 1.0, solution.prices) > solution.value + gap / 8
            smoothing = full_smoothing if useful else 0.0
        return solution

    def relax_limits(self, share: float) -> None:
        """From now on, lets each limit be exceeded by this share of its bound."""
        self.master.bounds = Bounds(self.lp)
        self._bound, self._target_bound = np.inf, -np.inf
        self._relaxation = self.master.relaxation = max(self.master.relaxation, share)

    def measure_to(self, precision: float, by_values: bool = False) -> None:
        """If this is finer than before, evaluates the columns in use again and drops the others."""
        pricer = self.pricer
        precision = max(precision, TERMS)
        if precision < pricer.precision or by_values > pricer.by_values:
            pricer.precision = precision
            pricer.by_values = by_values or pricer.by_values
            self.lp.entrywise = pricer.by_values
            if not self.lp.modest:  # the bound rests on the less precise columns
                self._bound_is_estimate = True
            kept = self._in_use or self.master.columns
            self._in_use = []
            self.master.columns = [c if c.ray is not None else pricer.column(c.rule, c.visits) for c in kept]

    def _pricing_problem(self, objective_weight: float, prices: Floats, accuracy: float) -> tuple[Floats, float]:
        """The rows' weights in the pricing problem, and the accuracy there that gives ``accuracy`` in the objective.

        The priced reward may be far larger than the objective, and then needs a finer relative accuracy.
        """
        priced_bounds = float(np.abs(prices * self.master.bounds.levels).sum())
        share = self._size / (self._size + priced_bounds) if objective_weight and priced_bounds else 1
        return np.append(objective_weight, -prices), accuracy * share

    def _ceiling(self, prices: Floats) -> float:
        """The optimum of the pricing problem at or below which these prices close the gap."""
        return self._target_bound - float(prices @ self.master.bounds.levels)

    def _price(
        self,
        objective_weight: float,
        prices: Floats,
        accuracy: float,
        loss: float = 0.0,
        dp_result: DPResult | None = None,
    ) -> tuple[Column, float, bool]:
        """Adds the best column at these prices. ``dp_result`` is the pricing problem's solution, if already known.

        Returns the column, its Lagrangian, which estimates the bound, and whether it is new.
        """
        pricer = self.pricer
        weights, needed = self._pricing_problem(objective_weight, prices, accuracy)
        pricer.resume(self.master.columns, weights)
        column = pricer.best(weights, needed, loss) if dp_result is None else pricer.column(dp_result.rule)
        lagrangian = self._lagrangian(column, objective_weight, prices)
        if objective_weight and lagrangian < self._bound:
            self.centre, self._bound = prices, lagrangian
            self._bound_is_estimate = bool(loss) or (accuracy > self.tolerance and not self.lp.modest)
        return column, lagrangian, self.master.add(column)

    def _closes_gap(self, prices: Floats, dp_result: DPResult) -> bool:
        """Whether these prices close the gap, in which case they become the centre. It needs only the values.

        At the final prices the best policy may pass between two sets of states so rarely that float64 cannot find its
        flow, so this is asked before the policy is made a column.
        """
        ceiling = self._ceiling(prices)
        earned = self.lp.at_start(dp_result.values)
        if earned <= ceiling:
            self.centre = prices
            self._bound = self._target_bound - (ceiling - earned)
            self._bound_is_estimate = False
        return earned <= ceiling

    def _lagrangian(self, column: Column, objective_weight: float, prices: Floats) -> float:
        """The column's weighted objective, less the price of its excess over the limits. A ray's is infinite."""
        if column.ray is not None:
            return np.inf
        bounds = self.master.bounds
        over = prices @ (column.totals[1:] - bounds.levels) - self._relaxation * np.abs(prices * bounds.stated).sum()
        return float(objective_weight * column.totals[0] - over)

    def _unbounded_error(self) -> Exception:
        """The error for an unbounded master. The MDP is unbounded only if a policy within the limits reaches a ray."""
        lp, master = self.lp, self.master
        ray_pairs = np.concatenate([column.rule.pairs for column in master.columns if column.ray is not None])
        names = lp.name(lp.pair_state[ray_pairs])
        if not master.rays_improve():
            return UnsupportedError(
                f"Looping through {names} gains or loses too little for float64 to tell which, so the total cannot be "
                "proven. Limit the expected number of steps, or use Average(), Discounted(...) or Horizon(periods)."
            )
        bounds = master.bounds
        self._price(0.0, bounds.prices(1 / np.where(bounds.stated, np.abs(bounds.stated), 1)[bounds.rows]), 0.0)
        for column in (column for column in master.columns if column.ray is None):
            excess = master.bounds.excess(column.totals, column.sizes)
            if (excess < 0).all() or ((excess <= 0).all() and lp.visits(column.rule)[lp.pair_state[ray_pairs]].all()):
                return UnboundedError(
                    f"The total has no bound: within the limits, a policy can improve it for ever by looping through "
                    f"{names}. Limit that loop, or use Average(), Discounted(...) or Horizon(periods)."
                )
        return UnsupportedError(
            f"Looping through {names} improves the total for ever, and lpmdp cannot tell whether the limits let a "
            "policy get there. Limit that loop, or use Average(), Discounted(...) or Horizon(periods)."
        )
