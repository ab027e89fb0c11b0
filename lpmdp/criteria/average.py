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
from lpmdp.criteria.bans import Ban, above_least, level_of
from lpmdp.criteria.base import Course, Criterion, Estimate, Plan, Process
from lpmdp.criteria.recurrence import Recurrence
from lpmdp.criteria.routes import Routes
from lpmdp.criteria.stationary import Tabular, mean_reward, outflow
from lpmdp.dp.bounds import enclose
from lpmdp.dp.iteration import iterate
from lpmdp.dp.occupancy import Occupancy
from lpmdp.dp.relative import Groups, enclose_gains, relative_values
from lpmdp.dp.search import Search
from lpmdp.dp.visits import FIRST_FADE, stationary, visits
from lpmdp.engine.compiled import engine_for
from lpmdp.engine.experience import Experience
from lpmdp.engine.graph import Graph
from lpmdp.errors import UnsupportedError
from lpmdp.model import MDP
from lpmdp.policy.rule import Rule
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.tolerances import EPSILON, EVALUATION, TERMS
from lpmdp.transforms.space import Space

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
        return bool(Graph(mdp.dynamics).components().any()) or mdp.dynamics.leak is not None

    def forbid(self, ban: Ban, space: Space, graph: Graph, row: Row, side: int, start: Floats) -> bool:
        if (found := above_least(side * space.earnings(row.quantity), level_of(row, side), Fraction(1), graph)) is None:
            return False
        ban.not_for_ever |= found[0]
        ban.never |= found[1]
        return True

    def process(self, space: Space, rows: Sequence[Row], start: Floats, ban: Ban | None = None) -> Process:
        return _Process(space, rows, start, ban)

    def follow(self, space: Space, rule: Rule, start: Floats) -> Course:
        return _Course(space, rule, start)

    def q(self, space: Space, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        """``r - gain + P bias``, or infinite for an action that changes the gain itself."""
        matrix, gains = space.dynamics.matrix, values[space.dynamics.owner]
        change = matrix @ values - gains
        kept = np.abs(change) <= 10 * EVALUATION * np.abs(values).max()
        q: Floats = np.where(kept, space.earnings(quantity) - gains + matrix @ bias, np.copysign(np.inf, change))
        return q


class _Process(Tabular):
    """The two-layer LP of Hordijk and Kallenberg: shares of time ``x``, and the passing flow ``y`` that leads there."""

    may_need_mixture = True

    def __init__(self, space: Space, rows: Sequence[Row], start: Floats, ban: Ban | None):
        super().__init__(space, rows, start, ban)
        self.dynamics, self.start = space.dynamics, start
        self.table = [space.earnings(row.quantity) for row in rows]
        graph = Graph(self.dynamics)
        self.circling = graph.end_components()[1]
        if ban is not None:
            lasting = graph.end_components(~ban.never & ~ban.not_for_ever)[1]
            safe = graph.surely(lasting | graph.leaking, ~ban.never)
            self.unsafe = ~graph.owning(safe)
            ban.require(self.unsafe, start > 0)
            self.keep(playable := ban.playable(graph, safe))
            self.excluded, graph = (ban.not_for_ever & safe)[playable], Graph(self.dynamics)
        self.engine = engine_for(self.dynamics, 1.0, Experience(graph))
        self._classes, self._inside = graph.end_components(None if self.excluded is None else ~self.excluded)
        self._single = self._classes.max() == 0 and self.dynamics.leak is None
        if self._inside.any():
            inner, self._pairs, self._states = self.dynamics.restricted(self._inside)
            self._inner = self.engine if inner is self.dynamics else engine_for(inner, 1.0)
            self._groups = Groups(self._classes[self._states])

    def optimise(self, reward: Floats, search: Search, guess: Plan | None = None) -> Plan:
        n = self.dynamics.n_states
        bias, choice, values = np.zeros(n), self.dynamics.offsets[:-1], np.zeros(n)
        if self._inside.any():
            own, first = reward[self._pairs], None if guess is None or guess.bias is None else guess.bias[self._states]
            current = None if first is None else self._inner.improver(own)(first, None).choice
            staying, gain, bias[self._states] = self._within(own, search, first, current)
            choice, values = (self._entering.copy(), np.full(n, gain[0])) if self._single else self._route(gain, search)
            resting = (choice[self._states] < 0) | self._single
            choice[self._states[resting]] = self._pairs[staying[resting]]
        elif self.ban is not None:  # there may be loops, in which no policy may stay
            choice = self.engine.graph.approach(self.engine.graph.leaking)
        if search.final and self.ban is None and (self.modest or not self._inside.all()):
            choice = self._hastened(reward, search, choice, values, bias)
        return Plan(Rule(choice), values, bias)

    def enclose(self, reward: Floats, plan: Plan, goal: float) -> tuple[Floats, Floats]:
        rule, values, bias = plan
        earned = Recurrence(self.engine.under(rule)).gains(reward[rule.pairs], 0.0, None, goal / 2, bias)[0]
        return self.ceiling(reward, plan, goal), np.maximum(values - earned.values + earned.error, 0)

    def ceiling(self, reward: Floats, plan: Plan, goal: float) -> Floats:
        _, values, bias = plan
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
        if self._single:
            return (float(high[0]) - values).clip(0)
        routes = self._routes
        rewards, merged = routes.rewards(high), values[routes.states]
        route = routes.engine.improver(rewards)(merged, None).choice
        above = enclose(routes.engine, rewards, route, merged, goal)[0]
        lifted: Floats = above[routes.image] + (merged[routes.image] - values)
        best = high.max() if self.dynamics.leak is None else max(high.max(), 0.0)  # no route ends with more
        return np.minimum(lifted, (best - values) * (1 + EPSILON)).clip(0)

    def _visits(self, rule: Rule, tolerance: float, guess: Floats | None) -> Floats:
        return Recurrence(self.engine.under(rule)).shares(self.start, tolerance, guess)

    def _occupancy(self, rule: Rule, entrywise: bool) -> Occupancy:
        return Recurrence(self.engine.under(rule)).proven_shares(self.start, entrywise)

    def measure(self, rule: Rule) -> Floats:
        recurrence = Recurrence(self.engine.under(rule, len(self.rows)))
        gains = (recurrence.gains(*mean_reward(recurrence.chain, rule, row), self.start)[0] for row in self.table)
        return np.array([self.at_start(gain.values) for gain in gains])

    def passage(self, rule: Rule) -> Floats:
        recurrence = Recurrence(self.engine.under(rule))
        return visits(recurrence.entry, self.start, 1e-12) * ~recurrence.closed

    def drifts(self, rule: Rule, flows: Sequence[Floats | None]) -> bool:
        known = [flow for flow in flows if flow is not None]
        if all(np.minimum(known[0], flow).sum() > _LEAST_OVERLAP for flow in known[1:]):
            return False
        classes = self.engine.under(rule).graph.end_components()[0]
        return len({classes[flow.argmax()] for flow in known}) == 1

    def balance(self, start: Floats) -> tuple[Sparse, Floats]:
        n_pairs, out = self.dynamics.n_pairs, outflow(self.dynamics, 1.0)
        own = sp.csr_array((np.ones(n_pairs), np.arange(n_pairs), self.dynamics.offsets))
        return sp.block_array([[own, out], [out, None]], format="csr"), np.concatenate([start, np.zeros(len(start))])

    def basis(self, rule: Rule) -> Ints:
        recurrence = Recurrence(self.engine.under(rule))
        passing = np.ones(self.dynamics.n_states, bool)
        if recurrence.closed.any():
            # Within a class, passing flow is fixed only up to a multiple of the shares. The least is 0 in some state.
            closed, labels = np.flatnonzero(recurrence.closed), recurrence.groups.labels
            faded = visits(engine_for(recurrence.chain.dynamics, 1 - FIRST_FADE), self.start, 1e-6)[closed]
            order = np.lexsort((faded / (stationary(recurrence.inner.dynamics, labels) + 1e-300), labels))
            passing[closed[order[np.flatnonzero(np.diff(labels[order], prepend=-1))]]] = False
        onward = rule.likeliest()[passing] + self.dynamics.n_pairs
        return np.concatenate([rule.pairs, onward])

    @cached_property
    def _entering(self) -> Ints:
        return self.engine.graph.approach(self._inside)

    @cached_property
    def _routes(self) -> Routes:
        return Routes(self.engine.graph, self._classes, self._inside, maximal=self.ban is None)

    def _within(
        self, reward: Floats, search: Search, bias: Floats | None, choice: Ints | None
    ) -> tuple[Ints, Floats, Floats]:
        """The best way to stay in each component. One that is clearly worth leaving needs no exact gain."""
        engine, groups, glance = self._inner, self._groups, Search(search.method, _GLANCE, search.sweeps)
        least, most = groups.least(best := engine.greatest(reward)), groups.greatest(best)
        enough = np.zeros(groups.count)

        def onward(gain: Floats) -> Floats:
            return groups.least(self._route(gain, glance)[1][self._states])

        if not (self._single or self.modest):
            enough[(most <= onward(least)) & (least < most)] = np.inf
            if search.tolerance < _GLANCE:
                choice, gain, bias = relative_values(engine, groups, reward, glance, bias, choice, enough)
                margin = onward(gain := np.where(enough > 0, least, gain)) - gain
                enough += margin / 2 * (margin > 4 * _GLANCE * (np.abs(gain) + margin))
        choice, gain, bias = relative_values(engine, groups, reward, search, bias, choice, enough)
        return choice, np.clip(np.where(enough < np.inf, gain, -np.inf), groups.least(reward[choice]), most), bias

    def _route(self, gain: Floats, search: Search) -> tuple[Ints, Floats]:
        """The way to the best components, with -1 where it is best to stay, and the gain that each state ends with."""
        routes, routing = self._routes, replace(search, final=False, tolerance=search.tolerance / 100)
        route, values = iterate(routes.engine, routes.rewards(gain), routing, routes.gather(self.start))
        return routes.lift(route), values[routes.image]

    def _hastened(self, reward: Floats, search: Search, choice: Ints, gains: Floats, bias: Floats) -> Ints:
        """Of the policies with these gains, one that also does best on the way: it meets the bias equation."""
        engine = self.engine
        fall, error = engine.advantages(np.zeros(len(reward)), gains)
        kept = fall >= -TERMS * error / engine.rounding
        kept[choice] = True
        if kept.sum() == len(choice):
            return choice
        part, pairs, _ = self.dynamics.restricted(kept)
        excess = reward[pairs] - gains[part.owner]
        goal = max(search.tolerance, TERMS) * np.abs(gains).max()
        groups = Groups(np.zeros(len(choice), int)) if self._single else None
        engine = engine_for(part, 1.0)
        choice = relative_values(engine, groups, excess, Search(residual=goal), bias, pairs.searchsorted(choice))[0]
        # With several closed classes the equation has many solutions. Howard's rounds make the policy's own bias one.
        for _ in range(_HOWARD_ROUNDS * self.modest):
            if (recurrence := Recurrence(engine.under(Rule(choice)))).single:
                break
            own = recurrence.bias(reward[pairs[choice]], proven=False)
            better, lead, _ = engine.improver(excess)(own, choice)
            if not (clear := lead > EVALUATION * (np.abs(own).max() + np.abs(gains).max())).any():
                break
            choice = np.where(clear, better, choice)
        return pairs[choice]


class _Course(Course):
    def __init__(self, space: Space, rule: Rule, start: Floats):
        super().__init__(space, rule, start)
        self._recurrence = Recurrence(engine_for(space.dynamics, 1.0).under(rule))

    def values(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        return self._recurrence.gains(*self._reward(quantity, absolute), self.start)[0]

    def occupancy(self) -> Occupancy:
        return self.flow(self._recurrence.proven_shares(self.start))

    def bias(self, quantity: Quantity) -> Floats:
        return self._recurrence.bias(*self._reward(quantity))

    def _reward(self, quantity: Quantity, absolute: bool = False) -> tuple[Floats, Floats | float]:
        reward = self.space.earnings(quantity)
        return mean_reward(self._recurrence.chain, self.rule, np.abs(reward) if absolute else reward)
