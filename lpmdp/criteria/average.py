"""The long-run average per step, for any chain structure.

Each maximal end component has one optimal gain. Which component to stay in is then a shortest-path problem.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.bellman.compiled import bellman_for
from lpmdp.criteria.bans import Ban, above_least, level_of
from lpmdp.criteria.base import Criterion, DPResult, Estimate, OccupancyLP, PolicyEvaluator
from lpmdp.criteria.recurrence import Recurrence
from lpmdp.criteria.routes import Routes
from lpmdp.criteria.stationary import TabularLP, mean_reward, outflow
from lpmdp.dp.bounds import enclose
from lpmdp.dp.iteration import iterate
from lpmdp.dp.occupancy import Occupancy
from lpmdp.dp.relative_values import Groups, enclose_gains, relative_values
from lpmdp.dp.stopping import StoppingRule
from lpmdp.dp.visits import FIRST_FADE, stationary, visits
from lpmdp.errors import UnsupportedError
from lpmdp.graph.analysis import Graph
from lpmdp.linalg.solver_state import SolverState
from lpmdp.model import MDP
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.tolerances import EPSILON, EVALUATION, TERMS

_GLANCE = 0.05
_HOWARD_ROUNDS = 50
_LEAST_OVERLAP = 1e-5


@dataclass(frozen=True)
class Average(Criterion):
    """The limit of ``(r_0 + ... + r_{n-1}) / n`` in expectation: the gain. An episode that ends has a gain of 0."""

    periods = None

    def accept(self, mdp: MDP, quantity: Quantity) -> None:
        super().accept(mdp, quantity)
        for event in quantity.events:
            raise UnsupportedError(
                f"{event} is not a rate, so it has no long-run average. Use Total() or Horizon(periods), or "
                f"expected({event.label!r}) for the share of time spent there."
            )

    def needs_start(self, mdp: MDP) -> bool:
        return bool(Graph(mdp.dynamics).components().any()) or mdp.dynamics.termination is not None

    def forbid(self, ban: Ban, product: ProductMDP, graph: Graph, row: Row, side: int, start: Floats) -> bool:
        if (
            found := above_least(side * product.earnings(row.quantity), level_of(row, side), Fraction(1), graph)
        ) is None:
            return False
        ban.not_for_ever |= found[0]
        ban.never |= found[1]
        return True

    def lp(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None = None) -> OccupancyLP:
        return _LP(product, rows, start, ban)

    def follow(self, product: ProductMDP, rule: DecisionRule, start: Floats) -> PolicyEvaluator:
        return _Evaluator(product, rule, start)

    def q(self, product: ProductMDP, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        """``r - gain + P bias``, or infinite for an action that changes the gain itself."""
        matrix, gains = product.dynamics.matrix, values[product.dynamics.pair_state]
        change = matrix @ values - gains
        kept = np.abs(change) <= 10 * EVALUATION * np.abs(values).max()
        q: Floats = np.where(kept, product.earnings(quantity) - gains + matrix @ bias, np.copysign(np.inf, change))
        return q


class _LP(TabularLP):
    """The two-layer LP of Hordijk and Kallenberg: shares of time ``x``, and the passing flow ``y`` that leads there."""

    may_need_mixture = True

    def __init__(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None):
        super().__init__(product, rows, start, ban)
        self.dynamics, self.start = product.dynamics, start
        self.table = [product.earnings(row.quantity) for row in rows]
        graph = Graph(self.dynamics)
        self.circling = graph.end_components()[1]
        if ban is not None:
            lasting = graph.end_components(~ban.never & ~ban.not_for_ever)[1]
            safe = graph.surely(lasting | graph.terminating, ~ban.never)
            self.unsafe = ~graph.owning(safe)
            ban.require(self.unsafe, start > 0)
            self.keep(playable := ban.playable(graph, safe))
            self.excluded, graph = (ban.not_for_ever & safe)[playable], Graph(self.dynamics)
        self.bellman = bellman_for(self.dynamics, 1.0, SolverState(graph))
        self._classes, self._inside = graph.end_components(None if self.excluded is None else ~self.excluded)
        self._single = self._classes.max() == 0 and self.dynamics.termination is None
        if self._inside.any():
            inner, self._pairs, self._states = self.dynamics.restricted(self._inside)
            self._inner = self.bellman if inner is self.dynamics else bellman_for(inner, 1.0)
            self._groups = Groups(self._classes[self._states])

    def optimise(self, reward: Floats, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        n = self.dynamics.n_states
        bias, choice, values = np.zeros(n), self.dynamics.offsets[:-1], np.zeros(n)
        if self._inside.any():
            own, first = reward[self._pairs], None if guess is None or guess.bias is None else guess.bias[self._states]
            current = None if first is None else self._inner.improver(own)(first, None).choice
            staying, gain, bias[self._states] = self._within(own, stopping, first, current)
            choice, values = (
                (self._entering.copy(), np.full(n, gain[0])) if self._single else self._route(gain, stopping)
            )
            resting = (choice[self._states] < 0) | self._single
            choice[self._states[resting]] = self._pairs[staying[resting]]
        elif self.ban is not None:  # there may be loops, in which no policy may stay
            choice = self.bellman.graph.approach(self.bellman.graph.terminating)
        if stopping.final and self.ban is None and (self.modest or not self._inside.all()):
            choice = self._bias_optimal(reward, stopping, choice, values, bias)
        return DPResult(DecisionRule(choice), values, bias)

    def enclose(self, reward: Floats, dp_result: DPResult, goal: float) -> tuple[Floats, Floats]:
        rule, values, bias = dp_result
        earned = Recurrence(self.bellman.under(rule)).gains(reward[rule.pairs], 0.0, None, goal / 2, bias)[0]
        return self.ceiling(reward, dp_result, goal), np.maximum(values - earned.values + earned.error, 0)

    def ceiling(self, reward: Floats, dp_result: DPResult, goal: float) -> Floats:
        _, values, bias = dp_result
        assert bias is not None
        if not self._inside.any():
            return np.maximum(-values, 0)
        own, first = reward[self._pairs], bias[self._states]
        greedy = self._inner.improver(own)(first, None).choice
        claimed = self._groups.least(values[self._states])
        high = self._groups.greatest(self._inner.residuals(own, first, greedy)[0])
        high = np.minimum(high, self._groups.greatest(self._inner.greatest(own)))
        if (unproven := high - claimed > goal).any():
            goals = np.where(unproven, goal, np.inf)
            high = np.minimum(high, enclose_gains(self._inner, self._groups, own, greedy, first, goals)[1])
            if not self._inner.has_choices:
                gains, error = self._chain.gains(own, 0.0, bias=first)[0]
                high = np.minimum(high, self._groups.greatest(gains + error + EPSILON * np.abs(gains)))
        if self._single:
            return (float(high[0]) - values).clip(0)
        routes = self._routes
        rewards, merged = routes.rewards(high), values[routes.states]
        route = routes.bellman.improver(rewards)(merged, None).choice
        above = enclose(routes.bellman, rewards, route, merged, goal)[0]
        lifted: Floats = above[routes.image] + (merged[routes.image] - values)
        best = high.max() if self.dynamics.termination is None else max(high.max(), 0.0)  # no route ends with more
        return np.minimum(lifted, (best - values) * (1 + EPSILON)).clip(0)

    def _visits(self, rule: DecisionRule, tolerance: float, guess: Floats | None) -> Floats:
        return Recurrence(self.bellman.under(rule)).shares(self.start, tolerance, guess)

    def _occupancy(self, rule: DecisionRule, entrywise: bool) -> Occupancy:
        return Recurrence(self.bellman.under(rule)).proven_shares(self.start, entrywise)

    def measure(self, rule: DecisionRule) -> Floats:
        recurrence = Recurrence(self.bellman.under(rule, len(self.rows)))
        gains = (recurrence.gains(*mean_reward(recurrence.chain, rule, row), self.start)[0] for row in self.table)
        return np.array([self.at_start(gain.values) for gain in gains])

    def passage(self, rule: DecisionRule) -> Floats:
        recurrence = Recurrence(self.bellman.under(rule))
        return visits(recurrence.entry, self.start, 1e-12) * ~recurrence.closed

    def drifts(self, rule: DecisionRule, flows: Sequence[Floats | None]) -> bool:
        known = [flow for flow in flows if flow is not None]
        if all(np.minimum(known[0], flow).sum() > _LEAST_OVERLAP for flow in known[1:]):
            return False
        classes = self.bellman.under(rule).graph.end_components()[0]
        return len({classes[flow.argmax()] for flow in known}) == 1

    def balance(self, start: Floats) -> tuple[Sparse, Floats]:
        n_pairs, out = self.dynamics.n_pairs, outflow(self.dynamics, 1.0)
        own = sp.csr_array((np.ones(n_pairs), np.arange(n_pairs), self.dynamics.offsets))
        return sp.block_array([[own, out], [out, None]], format="csr"), np.concatenate([start, np.zeros(len(start))])

    def basis(self, rule: DecisionRule) -> Ints:
        recurrence = Recurrence(self.bellman.under(rule))
        passing = np.ones(self.dynamics.n_states, bool)
        if recurrence.closed.any():
            # Within a class, passing flow is fixed only up to a multiple of the shares. The least is 0 in some state.
            closed, labels = np.flatnonzero(recurrence.closed), recurrence.groups.labels
            faded = visits(bellman_for(recurrence.chain.dynamics, 1 - FIRST_FADE), self.start, 1e-6)[closed]
            order = np.lexsort((faded / (stationary(recurrence.inner.dynamics, labels) + 1e-300), labels))
            passing[closed[order[np.flatnonzero(np.diff(labels[order], prepend=-1))]]] = False
        onward = rule.likeliest()[passing] + self.dynamics.n_pairs
        return np.concatenate([rule.pairs, onward])

    @cached_property
    def _chain(self) -> Recurrence:
        """The end components, if they leave no choice of action."""
        return Recurrence(self._inner)

    @cached_property
    def _entering(self) -> Ints:
        return self.bellman.graph.approach(self._inside)

    @cached_property
    def _routes(self) -> Routes:
        return Routes(self.bellman.graph, self._classes, self._inside, maximal=self.ban is None)

    def _within(
        self, reward: Floats, stopping: StoppingRule, bias: Floats | None, choice: Ints | None
    ) -> tuple[Ints, Floats, Floats]:
        """The best way to stay in each component. One that is clearly worth leaving needs no exact gain."""
        bellman, groups, glance = self._inner, self._groups, StoppingRule(stopping.method, _GLANCE, stopping.sweeps)
        least, most = groups.least(best := bellman.greatest(reward)), groups.greatest(best)
        enough = np.zeros(groups.count)

        def onward(gain: Floats) -> Floats:
            return groups.least(self._route(gain, glance)[1][self._states])

        if not (self._single or self.modest):
            enough[(most <= onward(least)) & (least < most)] = np.inf
            if stopping.tolerance < _GLANCE:
                choice, gain, bias = relative_values(bellman, groups, reward, glance, bias, choice, enough)
                margin = onward(gain := np.where(enough > 0, least, gain)) - gain
                enough += margin / 2 * (margin > 4 * _GLANCE * (np.abs(gain) + margin))
        choice, gain, bias = relative_values(bellman, groups, reward, stopping, bias, choice, enough)
        if not bellman.has_choices and not stopping.tolerance:  # a chain's gains can be had however slowly it mixes
            gain = groups.greatest(self._chain.gains(reward, 0.0, bias=bias)[0].values)
        return choice, np.clip(np.where(enough < np.inf, gain, -np.inf), groups.least(reward[choice]), most), bias

    def _route(self, gain: Floats, stopping: StoppingRule) -> tuple[Ints, Floats]:
        """The way to the best components, with -1 where it is best to stay, and the gain that each state ends with."""
        routes, routing = self._routes, replace(stopping, final=False, tolerance=stopping.tolerance / 100)
        route, values = iterate(routes.bellman, routes.rewards(gain), routing, routes.gather(self.start))
        return routes.lift(route), values[routes.image]

    def _bias_optimal(self, reward: Floats, stopping: StoppingRule, choice: Ints, gains: Floats, bias: Floats) -> Ints:
        """Of the policies with these gains, one that also does best on the way: it meets the bias equation."""
        bellman = self.bellman
        fall, error = bellman.advantages(np.zeros(len(reward)), gains)
        kept = fall >= -TERMS * error / bellman.rounding
        kept[choice] = True
        if kept.sum() == len(choice):
            return choice
        part, pairs, _ = self.dynamics.restricted(kept)
        excess = reward[pairs] - gains[part.pair_state]
        goal = max(stopping.tolerance, TERMS) * np.abs(gains).max()
        groups = Groups(np.zeros(len(choice), int)) if self._single else None
        bellman = bellman_for(part, 1.0)
        choice = relative_values(
            bellman, groups, excess, StoppingRule(residual=goal), bias, pairs.searchsorted(choice)
        )[0]
        # With several closed classes the equation has many solutions. Howard's rounds make the policy's own bias one.
        for _ in range(_HOWARD_ROUNDS * self.modest):
            if (recurrence := Recurrence(bellman.under(DecisionRule(choice)))).single:
                break
            own = recurrence.bias(reward[pairs[choice]], proven=False)
            better, lead, _ = bellman.improver(excess)(own, choice)
            if not (clear := lead > EVALUATION * (np.abs(own).max() + np.abs(gains).max())).any():
                break
            choice = np.where(clear, better, choice)
        return pairs[choice]


class _Evaluator(PolicyEvaluator):
    def __init__(self, product: ProductMDP, rule: DecisionRule, start: Floats):
        super().__init__(product, rule, start)
        self._recurrence = Recurrence(bellman_for(product.dynamics, 1.0).under(rule))

    def values(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        return self._recurrence.gains(*self._reward(quantity, absolute), self.start)[0]

    def occupancy(self) -> Occupancy:
        return self.flow(self._recurrence.proven_shares(self.start))

    def bias(self, quantity: Quantity) -> Floats:
        return self._recurrence.bias(*self._reward(quantity))

    def _reward(self, quantity: Quantity, absolute: bool = False) -> tuple[Floats, Floats | float]:
        reward = self.product.earnings(quantity)
        return mean_reward(self._recurrence.chain, self.rule, np.abs(reward) if absolute else reward)
