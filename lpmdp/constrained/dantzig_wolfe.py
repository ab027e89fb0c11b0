"""The rounds of column generation: first to meet the limits, then to close the gap."""

from contextlib import suppress

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats
from lpmdp.certify import dual_bound
from lpmdp.constrained.master import SMOOTHING, Bounds, Column, Master, MasterSolution
from lpmdp.constrained.pricing import Pricer
from lpmdp.criteria.base import DPResult, OccupancyLP, TransientLP
from lpmdp.dp.proper import UnboundedRay
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.lp.rational import Unbounded
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import LIMIT, TERMS

_PUSHES = (64, 4, 0.25)  # the worth of the limits against the objective, while seeking to meet them
_ROUGH = 0.2  # the proven accuracy of an early search, whose policy is mostly far better than that
_FIRST_PRECISION = 3e-4  # of the flows of early columns
_SHORTFALL = 0.1  # of the present gap: what a rough search may leave
_DESCENT = 1e-3  # the accuracy of the searches that quasi-Newton steps rest on


class DantzigWolfe:
    """The state of column generation.

    Attributes
    ----------
    centre
        The prices with the lowest bound so far.
    free
        Whether the best policy that ignores the limits seems to meet them.
    """

    def __init__(self, lp: OccupancyLP, tolerance: float):
        self.lp, self.tolerance, self.master = lp, tolerance, Master(lp)
        exact = lp.modest or not isinstance(lp, TransientLP) or not self.master.bounds.stated.all()
        self.pricer = Pricer(lp, TERMS if exact else _FIRST_PRECISION)
        self.centre = np.zeros(len(lp.rows) - 1)
        self._bound, self._vague = np.inf, False  # the least bound so far, and whether its search stopped early
        self._enough = -np.inf  # a bound that would close the gap
        self._size = 0.0  # of the objective's terms
        self._eased = 0.0
        self._in_use: list[Column] = []
        self._rounds = 500 + 200 * len(lp.rows)
        column = self._price(1.0, self.centre, _ROUGH)[0]
        if column.shares is None:
            self._size = column.sizes[0]
        else:  # the objective alone has no bound, so begin with any policy
            self._price(0.0, self.centre, 1.0)
        self.free = column.shares is None and bool((self.master.bounds.excess(column.totals, column.sizes) <= 0).all())

    def optimal(self, prices: Floats) -> DPResult:
        """A plan for these prices that is accurate enough to prove their bound."""
        return self.pricer.optimise(*self._search(1.0, prices, self.tolerance / 4), ceiling=self._ceiling(prices))

    def descend(self) -> DecisionRule | None:
        """Lowers the bound by quasi-Newton steps on the prices, and returns the best rule at those it ends with.

        With many limits a master needs thousands of columns, but the bound of a sizeable model is nearly smooth.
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
            column, room, _ = self._price(1.0, scaled * size / units, _DESCENT)
            if room <= self._bound:
                rules[:] = [column.rule]
            return min(room / size, 1e9), (bounds.levels - column.totals[1:]) / units

        ranges = [(-1e6 * (side <= 0), 1e6 * (side >= 0)) for side in bounds.sides]
        options = {"maxfun": 80, "maxls": 6, "ftol": _DESCENT / 1000, "gtol": 0, "maxcor": 30}
        minimize(bound, bounds.sides / len(units) ** 0.5, method="L-BFGS-B", jac=True, bounds=ranges, options=options)
        return rules[0] if rules else None

    def phase_one(self) -> None:
        """Adds columns until some blend meets the limits, or raises with a proof that none can."""
        master, stated, accuracy = self.master, self.master.bounds.stated, _ROUGH
        pushes = list(_PUSHES) if self._size else []
        for _ in range(self._rounds):
            if (master_solution := master.least_excess()) is None:
                break
            if master_solution.value >= -LIMIT / 100:
                master.leeway = -master_solution.value
                return
            if pushes and (priced := np.abs(master_solution.prices * stated).sum()):
                # Policies that still heed the objective are quicker to find, and of use later.
                push = pushes[-1] * self._size
                column = self._price(
                    1.0, master_solution.prices * (push / priced), accuracy, -master_solution.value * push * _SHORTFALL
                )[0]
                if not master_solution.value / 2 < self._room(column, 0.0, master_solution.prices) < np.inf:
                    pushes.pop()
                continue
            _, room, new = self._price(0.0, master_solution.prices, accuracy)
            tolerated = 0.9 * LIMIT * float(np.abs(master_solution.prices * stated).sum())
            if room < -tolerated and self._refutes(master_solution.prices, -(room + tolerated) / 2, tolerated):
                names = list(dict.fromkeys(row.name for row, p in zip(self.lp.rows[1:], master_solution.prices) if p))
                raise InfeasibleError(f"No policy meets the limits {', '.join(map(repr, names))}.", names)
            if not new:
                if accuracy == 0 and -master_solution.value < LIMIT:
                    master.leeway = -master_solution.value
                    return
                if accuracy == 0 and self.pricer.by_values:
                    break
                self.measure_to(0.0, by_values=accuracy == 0)
                accuracy = 0.0
        raise ConvergenceError("float64 is too coarse to tell whether these limits can be met. Loosen them a little.")

    def _refutes(self, prices: Floats, goal: float, tolerated: float) -> bool:
        """Whether these prices prove that every policy exceeds the limits by more than is tolerated."""
        try:
            dp_result = self.pricer.optimise(np.append(0.0, -prices), 0.0)
        except UnboundedRay:
            return False
        return dual_bound(self.lp, 0.0, prices, dp_result, goal) < -tolerated

    def phase_two(self, target: float, rough: bool) -> MasterSolution | None:
        """Adds columns until the best blend is within a relative gap of the bound, or no new one is found.

        If ``rough``, searches stop early and the bound is only an estimate.
        """
        steady = max(SMOOTHING, 1 - len(self.centre) ** -0.5)
        master_solution, smoothing, accuracy = None, steady, min(100 * target, _ROUGH) if rough else target / 4
        for _ in range(self._rounds):
            try:
                latest = self.master.best(self.centre if master_solution is None else master_solution.prices)
            except Unbounded:
                raise self._endless() from None
            if latest is None:
                break
            master_solution, self._size, self._in_use = latest, latest.size, [column for _, column in latest.parts]
            gap = self._bound - master_solution.value
            monitor.report(max(gap, 0.0))
            if self._vague and (not rough or gap < -target * master_solution.size):
                self._bound, self._vague = np.inf, False  # it came from a search that stopped early
                self._price(1.0, self.centre, min(accuracy, self.tolerance))
                continue
            if gap <= target * master_solution.size:
                break
            prices = master_solution.prices + (
                smoothing * (self.centre - master_solution.prices) if self._bound < np.inf else 0
            )
            dp_result = None
            if not (self.lp.modest or isinstance(self.lp, TransientLP)):
                self._enough = master_solution.value + target * master_solution.size
                with suppress(UnboundedRay):
                    dp_result = self.pricer.optimise(
                        *self._search(1.0, prices, accuracy), ceiling=self._ceiling(prices)
                    )
                if dp_result is not None and self._closes(prices, dp_result):
                    break
            column, _, new = self._price(
                1.0, prices, accuracy, rough * min(gap, master_solution.size) * _SHORTFALL, dp_result
            )
            if not new and not smoothing:
                break
            smoothing = (
                steady
                if new and self._room(column, 1.0, master_solution.prices) > master_solution.value + gap / 8
                else 0.0
            )
        return master_solution

    def ease(self, share: float) -> None:
        """From now on, lets each limit be exceeded by this share of its bound."""
        self.master.bounds, self._bound = Bounds(self.lp), np.inf
        self._eased = self.master.leeway = max(self.master.leeway, share)

    def measure_to(self, precision: float, by_values: bool = False) -> None:
        """Measures the columns in use more finely if need be, and drops the others."""
        pricer, precision = self.pricer, max(precision, TERMS)
        if precision < pricer.precision or by_values > pricer.by_values:
            pricer.precision, pricer.by_values = precision, by_values or pricer.by_values
            self.lp.entrywise = pricer.by_values
            self._vague = self._vague or not self.lp.modest  # the bound rests on a coarser measure
            kept, self._in_use = self._in_use or self.master.columns, []
            self.master.columns = [c if c.shares is not None else pricer.column(c.rule, c.visits) for c in kept]

    def _search(self, worth: float, prices: Floats, accuracy: float) -> tuple[Floats, float]:
        """The rows' weights, and the accuracy for them that gives this one in the objective, which may be smaller."""
        priced = float(np.abs(prices * self.master.bounds.levels).sum())
        return np.append(worth, -prices), accuracy * (self._size / (self._size + priced) if worth and priced else 1)

    def _ceiling(self, prices: Floats) -> float:
        return self._enough - float(prices @ self.master.bounds.levels)

    def _price(
        self, worth: float, prices: Floats, accuracy: float, loss: float = 0.0, dp_result: DPResult | None = None
    ) -> tuple[Column, float, bool]:
        """Adds the best column at these prices, which is the plan's if that has been found already.

        Returns the column, the bound that it suggests, and whether it is new.
        """
        pricer, (weights, needed) = self.pricer, self._search(worth, prices, accuracy)
        pricer.resume(self.master.columns, weights)
        column = pricer.best(weights, needed, loss) if dp_result is None else pricer.column(dp_result.rule)
        room = self._room(column, worth, prices)
        if worth and room < self._bound:
            self.centre, self._bound = prices, room
            self._vague = bool(loss) or (accuracy > self.tolerance and not self.lp.modest)
        return column, room, self.master.add(column)

    def _closes(self, prices: Floats, dp_result: DPResult) -> bool:
        """Whether these prices close the gap, which is asked before any policy is measured.

        At the final prices the best policy may drift between two regimes so rarely that float64 cannot measure it.
        """
        ceiling = self._ceiling(prices)
        if (earned := self.lp.at_start(dp_result.values)) <= ceiling:
            self.centre, self._bound, self._vague = prices, self._enough - (ceiling - earned), False
        return earned <= ceiling

    def _room(self, column: Column, worth: float, prices: Floats) -> float:
        """The column's price-adjusted total."""
        if column.shares is not None:
            return np.inf
        bounds = self.master.bounds
        over = prices @ (column.totals[1:] - bounds.levels) - self._eased * np.abs(prices * bounds.stated).sum()
        return float(worth * column.totals[0] - over)

    def _endless(self) -> Exception:
        """Loops that the limits allow improve the objective without end. That counts if a policy can get to them."""
        lp, master = self.lp, self.master
        loops = np.concatenate([column.rule.pairs for column in master.columns if column.shares is not None])
        names, bounds = lp.name(lp.pair_state[loops]), master.bounds
        self._price(0.0, bounds.prices(1 / np.where(bounds.stated, np.abs(bounds.stated), 1)[bounds.rows]), 0.0)
        for column in (column for column in master.columns if column.shares is None):
            excess = master.bounds.excess(column.totals, column.sizes)
            if (excess < 0).all() or ((excess <= 0).all() and lp.visits(column.rule)[lp.pair_state[loops]].all()):
                return UnboundedError(
                    f"The total has no bound: within the limits, a policy can improve it for ever by looping through "
                    f"{names}. Limit that loop, or use Average(), Discounted(...) or Horizon(periods)."
                )
        return UnsupportedError(
            f"Looping through {names} improves the total for ever, and lpmdp cannot tell whether the limits let a "
            "policy get there. Limit that loop, or use Average(), Discounted(...) or Horizon(periods)."
        )
