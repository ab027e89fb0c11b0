"""The expected sum over a finite horizon, by backward induction: ``v_t = max(r_t + discount * P v_{t+1})``.

The recursion is exact but for rounding. The checker runs its own, in `lpmdp.verify.induction`, and needs no witness.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask, Sparse, add_up, frozen
from lpmdp.bellman.compiled import bellman_for
from lpmdp.criteria import Horizon
from lpmdp.dp.backward_induction import (
    Schedule,
    backward_induction,
    follow_backward,
    follow_forward,
)
from lpmdp.dp.occupancy import Occupancy
from lpmdp.dp.stopping import StoppingRule
from lpmdp.formulations.evaluator import Estimate, PolicyEvaluator
from lpmdp.formulations.formulation import Formulation
from lpmdp.formulations.occupancy_lp import DPResult, OccupancyLP, TransientLP, combine, expectation
from lpmdp.formulations.presolve import Ban, above_least_cost, almost_sure_target, ceiling_of, is_zero_ceiling
from lpmdp.graph.analysis import Graph
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.tolerances import EPSILON


class HorizonFormulation(Formulation[Horizon]):
    periods: int

    def presolve_row(
        self, ban: Ban, product: ProductMDP, graph: Graph, row: Row, side: int, start: Floats
    ) -> float | Mask | None:
        quantity = row.quantity
        ceiling = ceiling_of(row, side)
        matrix = product.dynamics.matrix
        varies = quantity.per_pair(product.mdp).ndim > 1 or _final(self.criterion, product, quantity).any()
        like_a_total = row.period is None and not varies and (self.criterion.discount == 1 or not quantity.metrics)
        if like_a_total and (almost_sure := almost_sure_target(product, graph, row, side, start)) is not None:
            losing, pending = almost_sure
            ban.never |= losing
            ban.never[-1] |= matrix @ pending.astype(float) > 0
            return pending
        if row.period is not None:
            cost = side * product.metric_rewards(quantity)
            forbidden = above_least_cost(cost if cost.ndim == 1 else cost[row.period], ceiling, Fraction(1), graph)
            if forbidden is None:
                return None
            least, costlier, ending_early = forbidden
            ban.never[row.period] |= costlier
            ban.never[: row.period] |= ending_early
            return least
        cost = np.atleast_2d(side * product.metric_rewards(quantity, self.criterion.discount))[: self.periods]
        final = side * _final(self.criterion, product, quantity)
        if self.criterion.discount and is_zero_ceiling(product, row, side, start):
            chance = side * product.event_rewards(quantity)
            if min(cost.min(), chance.min(), final.min()) >= 0:
                ban.never |= (cost > 0) | (chance > 0)
                ban.never[-1] |= matrix @ (final > 0).astype(float) > 0
                return 0.0
        plain_sum = self.criterion.discount == 1 and not quantity.events and not final.any()
        if not plain_sum or (forbidden := above_least_cost(cost, ceiling, Fraction(self.periods), graph)) is None:
            return None
        least, costlier, ending_early = forbidden
        ban.never |= costlier
        ban.never[:-1] |= ending_early
        return least

    def lp(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None = None) -> OccupancyLP:
        return _LP(product, rows, start, ban, self.criterion)

    def evaluator(self, product: ProductMDP, rule: DecisionRule, start: Floats) -> PolicyEvaluator:
        return _Evaluator(product, rule, start, self.criterion)

    def q(self, product: ProductMDP, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        lp = _LP(product, [Row(quantity)], product.mdp.start, None, self.criterion)
        reward = lp.reward([1.0])
        return np.array([reward.at(t) + lp.bellman.expect(values[t + 1]) for t in range(self.periods)])


def _final(horizon: Horizon, product: ProductMDP, quantity: Quantity) -> Floats:
    """What each state adds to the quantity after the last decision, before any discount."""
    final = np.zeros(product.mdp.n_states)
    for name, values in (horizon.terminal_values or {}).items():
        if name in quantity.metrics:
            final += quantity.metrics[name] * product.mdp.state_values(values, f"the terminal values of {name!r}")
    return product.tiled(final)


class _LP(TransientLP):
    """The time-expanded LP. Period ``t`` numbers its states from ``t * n_states``, its pairs from ``t * n_pairs``.

    A row is stored as a few arrays over the model's pairs with a factor for each period, never as one long array.
    """

    periods: int

    def __init__(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None, horizon: Horizon):
        super().__init__(product, rows, start, ban)
        self.periods = periods = horizon.periods
        self._n_states, self._n_pairs = product.dynamics.n_states, product.dynamics.n_pairs
        self.start = np.zeros(periods * self._n_states)
        self.start[: len(start)] = start
        # With anything undiscounted among the rows, the discount moves from the recursion into the factors.
        undiscounted = any(row.quantity.events or row.period is not None for row in rows)
        self.bellman = bellman_for(product.dynamics, 1.0 if undiscounted else horizon.discount)
        discounts = horizon.discount ** np.arange(periods + 1.0) if undiscounted else np.ones(periods + 1)
        self.period_discounts = discounts[:-1]

        self._arrays: list[Floats] = []
        self._uses: list[tuple[int, int, slice, Floats | float]] = []  # a row, an array, its periods, its factors
        self._finals: dict[int, Floats] = {}
        for k, row in enumerate(rows):
            if row.period is not None:
                if row.period == 0:
                    self._arrays.append(product.metric_rewards(row.quantity))
                self._uses.append((k, len(self._arrays) - 1, slice(row.period, row.period + 1), 1.0))
                continue
            if row.quantity.metrics or not row.quantity.events:
                self._arrays.append(product.metric_rewards(row.quantity, horizon.discount))
                self._uses.append((k, len(self._arrays) - 1, slice(None), discounts[:-1]))
            if row.quantity.events:
                self._arrays.append(product.event_rewards(row.quantity))
                self._uses.append((k, len(self._arrays) - 1, slice(None), 1.0))
            if horizon.terminal_values and (final := _final(horizon, product, row.quantity)).any():
                self._finals[k] = discounts[-1] * final
        if ban is not None:
            self._exclude(ban)

    def _exclude(self, ban: Ban) -> None:
        """Finds, from the last period back, the pairs that risk breaking the ban then or later."""
        graph = self.bellman.graph
        bellman = bellman_for(self.product.dynamics, 1.0)
        excluded = np.empty_like(ban.never)
        unsafe = np.zeros((self.periods + 1, self._n_states), bool)
        for t in reversed(range(self.periods)):
            monitor.check()
            safe = ~ban.never[t] & (bellman.expect(unsafe[t + 1].astype(float)) == 0)
            excluded[t], unsafe[t] = ~ban.playable(graph, safe, t), ~graph.states_of(safe)
        ban.require(unsafe[0], self.start[: self._n_states] > 0)
        self.excluded, self.unsafe = excluded.ravel(), unsafe

    @cached_property
    def pair_state(self) -> Ints:  # type: ignore[override]
        return (
            np.arange(self.periods, dtype=np.int32)[:, None] * self._n_states + self.product.dynamics.pair_state
        ).ravel()

    def reward(self, weights: Sequence[float] | Floats) -> Schedule:
        schedule = self._schedule(weights)
        if self.excluded is None:
            return schedule
        excluded = self.excluded.reshape(self.periods, -1)
        return replace(schedule, at=lambda t: np.where(excluded[t], -np.inf, schedule.at(t)), constant=False)

    def _schedule(self, weights: Sequence[float] | Floats) -> Schedule:
        factors = np.zeros((self.periods, len(self._arrays)))
        for k, array, periods, factor in self._uses:
            if k < len(weights):
                factors[periods, array] += weights[k] * factor
        finals = [(final, weights[k]) for k, final in self._finals.items() if k < len(weights)]
        final = combine(*zip(*finals)) if finals else np.zeros(self._n_states)

        def at(t: int) -> Floats:
            return combine([array if array.ndim == 1 else array[t] for array in self._arrays], factors[t])

        if (factors == factors[0]).all() and all(array.ndim == 1 for array in self._arrays):
            same = at(0)
            return Schedule(self.periods, lambda t: same, final, True)
        return Schedule(self.periods, at, final)

    def optimise(self, reward: Schedule, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        choice, values = backward_induction(self.bellman, reward)
        if stopping.final:
            monitor.report(0.0)
        return DPResult(DecisionRule(frozen(choice).ravel()), frozen(values)[:-1].ravel())

    def at_start(self, values: Floats) -> float:
        return self.comm.add(expectation(self.start[: self._n_states], values[: self._n_states]))

    def evaluate(
        self, rule: DecisionRule, reward: Schedule, tolerance: float = 0.0, guess: Floats | None = None
    ) -> Floats:
        return follow_backward(self.bellman, reward, rule)[:-1].ravel()

    def visits(
        self, rule: DecisionRule, tolerance: float = 0.0, guess: Floats | None = None, entrywise: bool = False
    ) -> Floats:
        return follow_forward(self.bellman, self.periods, rule, self.start[: self._n_states]).ravel()

    def advantages(self, reward: Schedule, values: Floats, pairs: Ints | None = None) -> Floats:
        by_period = [*values.reshape(self.periods, -1), reward.final]
        parts = []
        for t, chosen in enumerate([slice(None)] * self.periods if pairs is None else self._split(pairs)):
            q = reward.at(t) + self.bellman.expect(by_period[t + 1])
            parts.append(q[chosen] - by_period[t][self.product.dynamics.pair_state[chosen]])
        return np.concatenate(parts)

    def totals(self, pairs: Ints, amounts: Floats) -> tuple[Floats, Floats]:
        # The first axis of each holds the signed sum, and then the sum of absolute values.
        sums = np.zeros((2, len(self._arrays), self.periods))
        totals = np.zeros((2, len(self.rows)))
        for t, (chosen, flow) in enumerate(zip(self._split(pairs), np.split(amounts, self._period_starts(pairs)))):
            for j, array in enumerate(self._arrays):
                terms = (array if array.ndim == 1 else array[t])[chosen] * flow
                sums[:, j, t] = terms.sum(), np.abs(terms).sum()
        for k, j, periods, factor in self._uses:
            totals[:, k] += (sums[:, j, periods] * factor).sum(axis=1)
        for k, final in self._finals.items():
            totals[:, k] += [(self.bellman.expect(values)[chosen] * flow).sum() for values in (final, np.abs(final))]
        totals = self.comm.add(totals)
        return totals[0], totals[1]

    def played(self, reward: Schedule, rule: DecisionRule) -> Floats:
        parts = [reward.at(t)[chosen] for t, chosen in enumerate(self._split(rule.pairs))]
        return np.concatenate([*parts, reward.final])

    def balance(self, start: Floats) -> tuple[Sparse, Floats]:
        dynamics = self.product.dynamics
        leaving = sp.csr_array((np.ones(self._n_pairs), np.arange(self._n_pairs), dynamics.offsets))
        arrivals = sp.kron(sp.eye_array(self.periods, k=-1), self.bellman.discount * dynamics.matrix.T, format="csr")
        return sp.kron(sp.eye_array(self.periods), leaving, format="csr") - arrivals, start

    def coefficients(self) -> Sparse:
        def unrolled(weights: Floats) -> Sparse:
            reward = self._schedule(weights)
            table = np.array([reward.at(t) for t in range(self.periods)])
            table[-1] += self.bellman.expect(reward.final)
            return sp.csr_array(table.reshape(1, -1))

        return sp.vstack([unrolled(weights) for weights in np.eye(len(self.rows))], format="csr")

    def unfold(self, values: Floats, weights: Sequence[float] | Floats = (1.0,)) -> Floats:
        return np.vstack([values.reshape(self.periods, -1), self.reward(weights).final])

    def unfold_flow(self, flow: Floats) -> Floats:
        return flow.reshape(self.periods, -1)

    def reached(self, rule: DecisionRule) -> Mask:
        return self.product.reached(rule, self.periods, self.start[: self._n_states] > 0)

    def method_name(self, method: str) -> str:
        return "backward_induction"

    def name(self, states: Ints) -> str:
        return self.product.name(states % self._n_states)

    def _period_starts(self, pairs: Ints) -> Ints:
        return pairs.searchsorted(np.arange(1, self.periods) * self._n_pairs)

    def _split(self, pairs: Ints) -> list[Any]:
        """Splits ascending pairs by period, and gives each part the product MDP's numbers."""
        return [part - t * self._n_pairs for t, part in enumerate(np.split(pairs, self._period_starts(pairs)))]


class _Evaluator(PolicyEvaluator):
    def __init__(self, product: ProductMDP, rule: DecisionRule, start: Floats, horizon: Horizon):
        super().__init__(product, rule, start)
        self._horizon = horizon
        self._bellman = bellman_for(product.dynamics, 1.0)

    def values(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        lp = _LP(self.product, [Row(quantity)], self.product.mdp.start, None, self._horizon)
        reward = abs(lp.reward([1.0])) if absolute else lp.reward([1.0])
        values = follow_backward(lp.bellman, reward, self.rule)
        cancels = not reward.one_signed(lp.comm)
        sizes = follow_backward(lp.bellman, abs(reward), self.rule) if cancels else np.abs(values)
        return Estimate(values, sizes * self._rounding(self._bellman.rounding))

    def occupancy(self) -> Occupancy:
        periods = self._horizon.periods
        matrix = self.product.dynamics.matrix
        comm = self._bellman.comm
        visits = (
            self._horizon.discount ** np.arange(periods)[:, None] * self._state_probabilities.reshape(periods, -1)
        ).ravel()
        # Nothing cancels, so each period adds the rounding of the longest sum into a state.
        widest = comm.max(comm.fold(add_up(matrix.indices, np.ones(matrix.nnz), matrix.shape[1])))
        relative_error = self._rounding(self._bellman.rounding + widest * EPSILON)
        flow, error = self.flow(Occupancy(visits, relative_error * comm.sum(visits)))
        return Occupancy(flow.reshape(periods, -1), error)

    def each_period(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        periods = self._horizon.periods
        rows = [Row(quantity, t) for t in range(periods)]
        lp = _LP(self.product, rows, self.product.mdp.start, None, self._horizon)
        totals, sizes = lp.totals(self.rule.pairs, self.rule.spread(self._state_probabilities))
        # Rounding errors of the sums into each state do not line up, so the widest row stands in for the widest column.
        return Estimate(sizes if absolute else totals, sizes * self._rounding(self._bellman.rounding + 8e-15))

    @cached_property
    def _state_probabilities(self) -> Floats:
        """The probability of each state in each period."""
        return follow_forward(self._bellman, self._horizon.periods, self.rule, self.start).ravel()

    def _rounding(self, per_period: float) -> float:
        """The relative error over the whole horizon. A randomised rule takes a second sum in each period."""
        randomised = self._bellman.comm.any_rank(self.rule.weights is not None)
        return (self._horizon.periods + 1) * per_period * (2 if randomised else 1)
