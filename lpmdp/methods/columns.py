"""Limits by column generation.

A small master LP blends whole policies, and dynamic programming finds the best policy at the master's prices. Near the
optimum that converges slowly, so Newton's method on the policy itself finishes the job where it can.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lpmdp import watch
from lpmdp.arrays import Floats
from lpmdp.certify import Candidate, dual_bound
from lpmdp.criteria.base import Plan, Process, Transient
from lpmdp.dp.proper import Loop
from lpmdp.dp.search import Search
from lpmdp.errors import ConvergenceError, InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.lp.rational import Unbounded
from lpmdp.methods.blending import as_mixture, as_rule, filled, to_vertex
from lpmdp.methods.master import Blend, Column, Master
from lpmdp.methods.newton import newton
from lpmdp.policy.rule import Rule
from lpmdp.tolerances import LIMIT, TERMS

_NEWTON_GAPS = (3e-3, 1e-4, 1e-6)  # the relative gaps at which Newton's method is tried
_PUSHES = (64, 4, 0.25)  # the worth of the limits against the objective, while seeking to meet them
_MANY_LIMITS = 6
_SMOOTHING = 0.6  # the weight of the best prices so far, which keeps the master's from swinging
_FLOW = 1e-12
_TRACE = 1e-30
_DESCENT = 1e-3
_ROUGH = 0.2
_SHORTFALL = 0.1  # of the present gap: what a rough search may leave


def by_columns(process: Process, tolerance: float) -> Iterator[Candidate]:
    search = Generation(process, tolerance)
    if search.free is not None:
        yield from search.candidates(search.free, np.zeros(len(process.rows) - 1))
    if isinstance(process, Transient) and len(process.rows) > _MANY_LIMITS and (near := search.descend()) is not None:
        if (found := newton(process, near, search.centre, tolerance)) is not None:
            yield from search.candidates(*found)
    finest = min(TERMS, tolerance / 4)
    rough = _NEWTON_GAPS if isinstance(process, Transient) else ()
    for stage, gap in enumerate(
        [*rough, finest if process.modest else tolerance / 4, tolerance / 4, finest], -len(rough)
    ):
        search.measure_to(gap / 30 if stage < 0 else 0.0, by_values=stage > 0)
        search.meet_limits()
        if (blend := search.narrow(gap, rough=stage < 0)) is None:
            return
        looping, converged = any(column.shares is not None for _, column in blend.parts), stage >= 0
        if (looping or blend.cornered) and not converged:
            continue
        rule = as_rule(process, blend.parts)
        if isinstance(process, Transient) and not looping:
            if not blend.cornered and (found := newton(process, rule, search.centre, tolerance)) is not None:
                yield from search.candidates(*found)
            if converged and process.periods is None and process.circling is None:
                rule = to_vertex(process, rule, blend.prices, tolerance)
        for prices in (blend.prices, search.centre) if converged else ():
            for blended in search.candidates(rule, prices):
                if process.modest or not process.drifts(rule, [column.visits for _, column in blend.parts]):
                    yield blended
                if len(blend.parts) > 1 and process.may_need_mixture:
                    yield blended._replace(policy=as_mixture(process, blend.parts), rule=None)
    if blend is not None and looping and process.may_need_mixture:
        loop = np.concatenate([column.rule.pairs for _, column in blend.parts if column.shares is not None])
        raise UnsupportedError(
            f"The best policy loops through {process.name(process.owner[loop])} for a while and then stops for good, "
            "which it would have to remember. Give the model an action that leads to a terminal state."
        )


class Generation:
    """The state of column generation.

    Attributes
    ----------
    centre
        The prices with the lowest bound so far.
    free
        The best rule that ignores the limits, if it happens to meet them.
    """

    def __init__(self, process: Process, tolerance: float):
        self.process, self.tolerance, self.master = process, tolerance, Master(process)
        self.centre = np.zeros(len(process.rows) - 1)
        self._bound, self._vague, self._size = np.inf, False, 0.0
        self._plan: Plan | None = None
        self._visits: Floats | None = None
        self._by_values, self._enough = False, -np.inf
        self._blend: list[Column] = []
        exact = process.modest or not isinstance(process, Transient) or not self.master.bounds.stated.all()
        self._flow = _FLOW if exact else _NEWTON_GAPS[0] / 30
        self._limit = 500 + 200 * len(process.rows)
        column = self._price(1.0, self.centre, _ROUGH)[0]
        if column.shares is not None:  # the objective alone has no bound, so begin with any policy
            self._price(0.0, self.centre, 1.0)
        meets = column.shares is None and (self.master.bounds.excess(column.totals, column.sizes) <= 0).all()
        self.free = None
        self._size = column.sizes[0] if column.shares is None else 0.0
        if meets:
            self.free = self._optimal(self.centre).rule

    def descend(self) -> Rule | None:
        """Lowers the bound by quasi-Newton steps on the prices, and returns the best rule at those it ends with.

        With many limits a master needs thousands of columns. But the bound of a model with many states is nearly smooth.
        """
        from scipy.optimize import minimize

        bounds, size, rules = self.master.bounds, self._size, []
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

    def meet_limits(self) -> None:
        """Adds columns until some blend meets the limits, or raises with a proof that none can."""
        master, stated, accuracy = self.master, self.master.bounds.stated, _ROUGH
        pushes = list(_PUSHES) if self._size else []
        for _ in range(self._limit):
            if (blend := master.least_excess()) is None:
                break
            if blend.value >= -LIMIT / 100:
                master.leeway = -blend.value
                return
            if pushes and (priced := np.abs(blend.prices * stated).sum()):
                # Policies that still heed the objective are quicker to find, and of use later.
                column = self._price(
                    1.0,
                    blend.prices * (pushes[-1] * self._size / priced),
                    accuracy,
                    -blend.value * pushes[-1] * self._size * _SHORTFALL,
                )[0]
                if not blend.value / 2 < self._room(column, 0.0, blend.prices) < np.inf:
                    pushes.pop()
                continue
            _, room, new = self._price(0.0, blend.prices, accuracy)
            tolerated = 0.9 * LIMIT * float(np.abs(blend.prices * stated).sum())
            if room < -tolerated and self._refutes(blend.prices, -(room + tolerated) / 2, tolerated):
                names = list(dict.fromkeys(row.name for row, p in zip(self.process.rows[1:], blend.prices) if p))
                raise InfeasibleError(f"No policy meets the limits {', '.join(map(repr, names))}.", names)
            if not new:
                if accuracy == 0:
                    master.leeway = -blend.value
                    if master.leeway < LIMIT:
                        return
                    break
                accuracy = 0.0
                self.measure_to(0.0)
        raise ConvergenceError("float64 is too coarse to tell whether these limits can be met. Loosen them a little.")

    def _refutes(self, prices: Floats, goal: float, tolerated: float) -> bool:
        """Whether these prices prove that every policy exceeds the limits by more than is tolerated."""
        try:
            plan = self.process.optimise(self.process.reward([0.0, *-prices]), Search(), self._plan)
        except Loop:
            return False
        return dual_bound(self.process, 0.0, prices, plan, goal) < -tolerated

    def narrow(self, target: float, rough: bool) -> Blend | None:
        """Adds columns until the best blend is within a relative gap of the bound, or no new one is found.

        A policy is mostly far better than dynamic programming can yet prove, which a ``rough`` search relies on.
        """
        steady = max(_SMOOTHING, 1 - len(self.centre) ** -0.5)
        blend, smoothing, accuracy = None, steady, min(100 * target, _ROUGH) if rough else target / 4
        for _ in range(self._limit):
            try:
                latest = self.master.best(self.centre if blend is None else blend.prices)
            except Unbounded:
                raise self._endless() from None
            if latest is None:
                break
            blend, self._size, self._blend = latest, latest.size, [column for _, column in latest.parts]
            gap, constant = self._bound - blend.value, self.process.constants[0]
            watch.report(max(gap, 0.0), (blend.value + constant, np.inf))
            if self._vague and (not rough or gap < -target * blend.size):
                self._bound, self._vague = np.inf, False  # it came from a search that stopped early
                self._price(1.0, self.centre, min(accuracy, self.tolerance))
                continue
            if gap <= target * blend.size:
                break
            prices = blend.prices + (smoothing * (self.centre - blend.prices) if self._bound < np.inf else 0)
            self._enough = -np.inf if rough or self.process.modest else blend.value + target * blend.size
            loss = rough * min(gap, blend.size) * _SHORTFALL
            column, _, new = self._price(1.0, prices, accuracy, loss, self._enough)
            if not new and not smoothing:
                break
            smoothing = steady if new and self._room(column, 1.0, blend.prices) > blend.value + gap / 8 else 0.0
        return blend

    def candidates(self, rule: Rule, prices: Floats, values: Floats | None = None) -> Iterator[Candidate]:
        """The rule with a bound from these prices, if they give one."""
        if values is not None:
            self._plan = Plan(Rule(rule.likeliest()), values)
        try:
            plan = self._optimal(prices)
            rule = filled(self.process, rule, plan.rule)
            yield Candidate(plan, prices, self.process.policy(rule), rule)
            if isinstance(self.process, Transient) and self.process.circling is not None:
                # It was turned down, perhaps for a loop that just breaks even.
                self.process.ceiling(self.process.reward([1.0, *-prices]), plan, 0.0)
        except Loop as loop:
            self.master.add(Column.of(self.process, loop.pairs, loop.shares, loop=True))

    def _optimal(self, prices: Floats) -> Plan:
        self._plan = self._optimise(1.0, prices, self.tolerance / 4, 0.0, self._enough)
        return self._plan

    def _optimise(
        self, worth: float, prices: Floats, accuracy: float, loss: float = 0.0, enough: float = -np.inf
    ) -> Plan:
        """The accuracy is relative to the objective, which may be far smaller than the priced limits.

        The search also stops once the policy seems to fall short by no more than ``loss``.
        """
        priced = float(np.abs(prices * self.master.bounds.levels).sum())
        accuracy *= self._size / (self._size + priced) if worth and priced else 1
        search = Search(
            tolerance=0.0 if self.process.modest or accuracy < TERMS else accuracy,
            ceiling=enough - prices @ self.master.bounds.levels,
        )
        if loss and self._visits is not None and isinstance(self.process, Transient) and self.process.periods is None:
            team = self.process.team
            total = team.sum(self._visits)
            weights = (0.9 / total) * self._visits + 0.1 / team.add(len(self._visits))
            search = replace(search, weights=weights, residual=loss / total)
        return self.process.optimise(self.process.reward([worth, *-prices]), search, self._plan)

    def _price(
        self, worth: float, prices: Floats, accuracy: float, loss: float = 0.0, enough: float = -np.inf
    ) -> tuple[Column, float, bool]:
        """Adds the best column at these prices. Returns it, the bound that it suggests, and whether it is new.

        A bound that is low ``enough`` needs no column. At the final prices that one may well be a policy that drifts
        between two regimes so rarely that float64 cannot measure it.
        """
        process = self.process
        vague = bool(loss) or (accuracy > self.tolerance and not process.modest)
        try:
            self._plan = plan = self._optimise(worth, prices, accuracy, loss, enough)
        except Loop as loop:
            column = Column.of(process, loop.pairs, loop.shares, loop=True)
        else:
            if (room := process.at_start(plan.values) + float(prices @ self.master.bounds.levels)) <= enough:
                self.centre, self._bound, self._vague = prices, room, False
                return self.master.columns[-1], room, False
            column = self._column(plan.rule, self._visits)
        room = self._room(column, worth, prices)
        if worth and room < self._bound:
            self.centre, self._bound, self._vague = prices, room, vague
        return column, room, self.master.add(column)

    def _column(self, rule: Rule, guess: Floats | None) -> Column:
        self._visits = self.process.visits(rule, self._flow, guess)
        if isinstance(self.process, Transient) and self.process.periods is None and not self.master.bounds.stated.all():
            # Against a bound of 0 any flow at all counts, and only the graph can tell it from rounding.
            self._visits = np.where(self.process.reached(rule), np.where(self._visits > 0, self._visits, _TRACE), 0)
        column = Column.of(self.process, rule.pairs, self._visits)
        if self._by_values:
            column.totals = self.process.measure(rule)
        column.visits = self._visits if self.process.periods is None else None
        return column

    def measure_to(self, accuracy: float, by_values: bool = False) -> None:
        """Measures the columns in use more finely if need be, and drops the others.

        In a chain that mixes very slowly, flows have lost digits that values keep, at the cost of a solve for each row.
        """
        if max(accuracy, _FLOW) < self._flow or by_values > self._by_values:
            self._flow, kept = max(accuracy, _FLOW), self._blend or self.master.columns
            self._by_values |= by_values
            self.master.columns = [c if c.shares is not None else self._column(c.rule, c.visits) for c in kept]
            self._blend = []

    def _room(self, column: Column, worth: float, prices: Floats) -> float:
        """The column's price-adjusted total."""
        if column.shares is not None:
            return np.inf
        return float(worth * column.totals[0] - prices @ (column.totals[1:] - self.master.bounds.levels))

    def _endless(self) -> Exception:
        """Loops that the limits allow improve the objective without end. That counts if a policy can get to them."""
        process, master = self.process, self.master
        loops = np.concatenate([column.rule.pairs for column in master.columns if column.shares is not None])
        names, bounds = process.name(process.owner[loops]), master.bounds
        self._price(0.0, bounds.prices(1 / np.where(bounds.stated, np.abs(bounds.stated), 1)[bounds.rows]), 0.0)
        for column in (column for column in master.columns if column.shares is None):
            excess = master.bounds.excess(column.totals, column.sizes)
            if (excess < 0).all() or ((excess <= 0).all() and process.visits(column.rule)[process.owner[loops]].all()):
                return UnboundedError(
                    f"The total has no bound: within the limits, a policy can improve it for ever by looping through "
                    f"{names}. Limit that loop, or use Average(), Discounted(...) or Horizon(periods)."
                )
        return UnsupportedError(
            f"Looping through {names} improves the total for ever, and lpmdp cannot tell whether the limits let a "
            "policy get there. Limit that loop, or use Average(), Discounted(...) or Horizon(periods)."
        )
