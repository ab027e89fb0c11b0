"""The long-run average reward, or gain, of a multichain MDP, by decomposition into maximal end components.

With probability 1 a run either ends, with a gain of 0, or from some time on plays only the pairs of one maximal end
component. The states of a component reach each other, so staying in it has one optimal gain. `_LP.optimise` finds those
gains, and then chooses where to stay by a stochastic shortest path problem, `ComponentChoice`.

The witnesses follow the same two steps: Odoni's bound on the gain of each component, and a bound on the shortest path
problem in which staying pays that much. `lpmdp.verify.bounds` says why they are enough, and checks them.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.bellman.compiled import bellman_for, bellman_like
from lpmdp.criteria import Average
from lpmdp.dp.bounds import GainBound, enclose, enclose_gains, plain_gain_bound, with_room
from lpmdp.dp.iteration import iterate
from lpmdp.dp.occupancy import Occupancy
from lpmdp.dp.relative_values import Groups, relative_values
from lpmdp.dp.stopping import StoppingRule
from lpmdp.dp.visits import FIRST_DISCOUNT_GAP, stationary, visits
from lpmdp.formulations.evaluator import Estimate, PolicyEvaluator
from lpmdp.formulations.formulation import Formulation
from lpmdp.formulations.occupancy_lp import DPResult, OccupancyLP
from lpmdp.formulations.presolve import Ban, above_least_cost, ceiling_of
from lpmdp.formulations.recurrence import Recurrence
from lpmdp.formulations.routes import ComponentChoice
from lpmdp.formulations.stationary import TabularLP, mean_reward, outflow
from lpmdp.graph.analysis import Graph
from lpmdp.linalg.solver_state import SolverState
from lpmdp.model import MDP
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.tolerances import EVALUATION, TERMS
from lpmdp.verify.proof import Values, Witness

_ROUGH_TOLERANCE = 0.05
"""The relative accuracy of a first pass, which need only show which components are clearly better left."""

_MAX_HOWARD_ITERATIONS = 50
"""A cap on policy iteration for the bias. The gains are optimal wherever it stops."""

_MIN_OVERLAP = 1e-5
"""Two stationary distributions that share no more mass than this count as nearly disjoint."""


class AverageFormulation(Formulation[Average]):
    def needs_start(self, mdp: MDP) -> bool:
        return bool(Graph(mdp.dynamics).components().any()) or mdp.dynamics.termination is not None

    def presolve_row(
        self, ban: Ban, product: ProductMDP, graph: Graph, row: Row, side: int, start: Floats
    ) -> float | Mask | None:
        cost = side * product.metric_rewards(row.quantity)
        forbidden = above_least_cost(cost, ceiling_of(row, side), Fraction(1), graph)
        if forbidden is None:
            return None
        least, costlier, ending_early = forbidden
        ban.not_for_ever |= costlier
        ban.never |= ending_early
        return least

    def lp(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None = None) -> OccupancyLP:
        return _LP(product, rows, start, ban)

    def evaluator(self, product: ProductMDP, rule: DecisionRule, start: Floats) -> PolicyEvaluator:
        return _Evaluator(product, rule, start)

    def q(self, product: ProductMDP, quantity: Quantity, values: Floats, bias: Floats | None) -> Floats:
        """``r - gain + P bias``, or infinite for an action that changes the gain itself."""
        matrix = product.dynamics.matrix
        gains = values[product.dynamics.pair_state]
        change = matrix @ values - gains
        kept = np.abs(change) <= 10 * EVALUATION * np.abs(values).max()
        q: Floats = np.where(
            kept, product.metric_rewards(quantity) - gains + matrix @ bias, np.copysign(np.inf, change)
        )
        return q


class _LP(TabularLP):
    """Hordijk and Kallenberg's multichain LP, over shares of time ``x`` and the transient flow ``y`` to them.

    ``_inner`` is the Bellman operator of the end components alone. ``_states`` and ``_pairs`` give its states and pairs
    in the LP's numbering, and ``_groups`` the component of each of its states.
    """

    may_need_mixture = True

    def __init__(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None):
        super().__init__(product, rows, start, ban)
        self.dynamics, self.start = product.dynamics, start
        self.table = [product.metric_rewards(row.quantity) for row in rows]
        graph = self.graph
        self.end_component_pairs = graph.end_components()[1]
        if ban is not None:
            may_stay = graph.end_components(~ban.never & ~ban.not_for_ever)[1]
            safe = graph.almost_surely(may_stay | graph.terminating, ~ban.never)
            self.unsafe = ~graph.states_of(safe)
            ban.require(self.unsafe, start > 0)
            playable = ban.playable(graph, safe)
            self.keep(playable)
            self.excluded = (ban.not_for_ever & safe)[playable]
            graph = Graph(self.dynamics)
        self.bellman = bellman_for(self.dynamics, 1.0, SolverState(graph))
        self._classes, self._inside = graph.end_components(None if self.excluded is None else ~self.excluded)
        self._one_component = self._classes.max() == 0 and self.dynamics.termination is None
        if self._inside.any():
            inner, self._pairs, self._states = self.dynamics.restricted(self._inside)
            self._inner = bellman_like(self.bellman, inner)
            self._groups = Groups(self._classes[self._states])

    def optimise(self, reward: Floats, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        n = self.dynamics.n_states
        bias, values = np.zeros(n), np.zeros(n)
        choice = self.dynamics.offsets[:-1]
        if self._inside.any():
            inner_reward = reward[self._pairs]
            first_bias = None if guess is None or guess.bias is None else guess.bias[self._states]
            first_choice = None if first_bias is None else self._inner.improver(inner_reward)(first_bias, None).choice
            inner_choice, gain, inner_bias = self._solve_components(inner_reward, stopping, first_bias, first_choice)
            bias[self._states] = inner_bias
            if self._one_component:
                choice, values = self._entering.copy(), np.full(n, gain[0])
            else:
                choice, values = self._choose_components(gain, stopping)
            stays = (choice[self._states] < 0) | self._one_component
            choice[self._states[stays]] = self._pairs[inner_choice[stays]]
        elif self.ban is not None:  # the ban forbids staying in any end component, so the episode must end
            choice = self.bellman.graph.attractor_policy(self.bellman.graph.terminating)
        if stopping.final and self.ban is None and (self.modest or not self._inside.all()):
            choice = self._improve_bias(reward, stopping, choice, values, bias)
        return DPResult(DecisionRule(choice), values, bias)

    def witnesses(self, reward: Floats, dp_result: DPResult, goal: float, both_sides: bool) -> tuple[Witness, Witness]:
        rule, values, bias = dp_result
        assert bias is not None
        above = self._upper_witness(reward, values, bias, goal)
        if not both_sides:
            return above, above
        chain = Recurrence(self.bellman.for_rule(rule))
        return above, chain.proven_gains(reward[rule.pairs], 0.0, None, goal / 2, bias).below

    def _upper_witness(self, reward: Floats, values: Floats, bias: Floats, goal: float) -> Witness:
        n, graph = len(values), self.bellman.graph
        ranks = () if self._inside.all() else (graph.settling_order(self._classes, ~self._inside & self._may_stay),)
        if not self._inside.any():  # every policy ends, and has a gain of 0
            return Witness(np.zeros(n), ranks=ranks)

        # Step 1: bound each component's gain.
        groups, inner = self._groups, self._inner
        inner_reward, inner_bias = reward[self._pairs], bias[self._states]
        greedy = inner.improver(inner_reward)(inner_bias, None).choice
        odoni = groups.greatest(with_room(inner).residuals(inner_reward, inner_bias, greedy)[0])
        bound = GainBound(odoni, inner_bias[None]).least(
            plain_gain_bound(inner, groups, inner.greatest(inner_reward)), groups
        )
        claimed = groups.least(values[self._states])
        if (too_loose := bound.gain - claimed > goal).any():
            goals = np.where(too_loose, goal, np.inf)
            bound = bound.least(enclose_gains(inner, groups, inner_reward, greedy, inner_bias, goals)[0], groups)
            if not inner.has_choices and (bound.gain - claimed > goal).any():
                bound = self._chain.tightened(bound, inner_reward)
        bias = np.zeros((len(bound.bias), n))
        bias[:, self._states] = bound.bias
        # No state does better than the best component, or than the 0 of an episode that ends.
        best = bound.gain.max() if self.dynamics.termination is None else bound.gain.max(initial=0)
        uniform = Witness(np.full(n, best), None, bias[0] if len(bias) == 1 else bias, ranks)
        if self._one_component:
            return uniform

        # Step 2: bound the best choice of component, when staying in each pays its bound.
        quotient = self._component_choice
        stay_rewards, quotient_values = quotient.rewards(bound.padded), values[quotient.states]
        choice = quotient.bellman.improver(stay_rewards)(quotient_values, None).choice
        above = enclose(quotient.bellman, stay_rewards, choice, quotient_values, goal, both_sides=False)[0]
        if (best - quotient_values).max() <= above.error.max():
            return uniform
        return replace(uniform, values=above.values[quotient.image], correction=above.correction[quotient.image])

    @property
    def _may_stay(self) -> Mask | bool:
        return self.excluded is None or ~self.excluded

    def _visits(self, rule: DecisionRule, tolerance: float, guess: Floats | None) -> Floats:
        return Recurrence(self.bellman.for_rule(rule)).shares(self.start, tolerance, guess)

    def _occupancy(self, rule: DecisionRule, entrywise: bool) -> Occupancy:
        return Recurrence(self.bellman.for_rule(rule)).proven_shares(self.start, entrywise)

    def measure(self, rule: DecisionRule) -> Floats:
        recurrence = Recurrence(self.bellman.for_rule(rule, len(self.rows)))
        gains = (recurrence.gains(*mean_reward(recurrence.chain, rule, row), self.start)[0] for row in self.table)
        return np.array([self.at_start(gain.values) for gain in gains])

    def guess(self, rule: DecisionRule | None, values: Floats | None, reward: Floats) -> DPResult | None:
        """Only the bias matters. Values are taken to be relative values."""
        if values is None or not np.isfinite(values).all():
            if rule is None:
                return None
            recurrence = Recurrence(self.bellman.for_rule(rule))
            values = recurrence.bias(rule.mean(reward[rule.pairs]), proven=False)
        return DPResult(DecisionRule(self.dynamics.offsets[:-1]), np.zeros(len(values)), values)

    def transient_visits(self, rule: DecisionRule) -> Floats:
        recurrence = Recurrence(self.bellman.for_rule(rule))
        return visits(recurrence.entry, self.start, 1e-12) * ~recurrence.closed

    def is_nearly_decomposable(self, rule: DecisionRule, flows: Sequence[Floats | None]) -> bool:
        known = [flow for flow in flows if flow is not None]
        if all(np.minimum(known[0], flow).sum() > _MIN_OVERLAP for flow in known[1:]):
            return False
        classes = self.bellman.for_rule(rule).graph.end_components()[0]
        return len({classes[flow.argmax()] for flow in known}) == 1

    def balance(self, start: Floats) -> tuple[Sparse, Floats]:
        n_pairs, out = self.dynamics.n_pairs, outflow(self.dynamics, 1.0)
        leaving = sp.csr_array((np.ones(n_pairs), np.arange(n_pairs), self.dynamics.offsets))
        return sp.block_array([[leaving, out], [out, None]], format="csr"), np.concatenate(
            [start, np.zeros(len(start))]
        )

    def basis(self, rule: DecisionRule) -> Ints:
        recurrence = Recurrence(self.bellman.for_rule(rule))
        basic = np.ones(self.dynamics.n_states, bool)
        if recurrence.closed.any():
            # Within a recurrent class, y is determined only up to adding a multiple of x. The least y >= 0 is 0 in one
            # state, whose variable is then not basic. Discounted visits per share of time find that state.
            closed, labels = np.flatnonzero(recurrence.closed), recurrence.groups.labels
            discounted = visits(bellman_for(recurrence.chain.dynamics, 1 - FIRST_DISCOUNT_GAP), self.start, 1e-6)[
                closed
            ]
            order = np.lexsort((discounted / (stationary(recurrence.inner.dynamics, labels) + 1e-300), labels))
            basic[closed[order[np.flatnonzero(np.diff(labels[order], prepend=-1))]]] = False
        transient_variables = rule.likeliest()[basic] + self.dynamics.n_pairs
        return np.concatenate([rule.pairs, transient_variables])

    @cached_property
    def _chain(self) -> Recurrence:
        """The end components as a Markov chain, for when they leave no choice of action."""
        return Recurrence(self._inner)

    @cached_property
    def _entering(self) -> Ints:
        """A choice in each state that leads into the end components."""
        return self.bellman.graph.attractor_policy(self._inside)

    @cached_property
    def _component_choice(self) -> ComponentChoice:
        return ComponentChoice(self.bellman, self._classes, self._inside, maximal=self.ban is None)

    def _solve_components(
        self, reward: Floats, stopping: StoppingRule, bias: Floats | None, choice: Ints | None
    ) -> tuple[Ints, Floats, Floats]:
        """The best choice for staying in each component, the components' gains, and the bias.

        A component that is clearly better left needs only a rough gain.
        """
        bellman, groups = self._inner, self._groups
        rough = StoppingRule(stopping.method, _ROUGH_TOLERANCE, stopping.sweeps)
        best_reward = bellman.greatest(reward)
        least, most = groups.least(best_reward), groups.greatest(best_reward)  # each gain lies between these
        allowed_error = np.zeros(groups.count)

        def attainable(gain: Floats) -> Floats:
            """The gain from each component if a policy may also move on to another."""
            return groups.least(self._choose_components(gain, rough)[1][self._states])

        if not (self._one_component or self.modest):
            allowed_error[(most <= attainable(least)) & (least < most)] = np.inf
            if stopping.tolerance < _ROUGH_TOLERANCE:
                choice, gain, bias = relative_values(bellman, groups, reward, rough, bias, choice, allowed_error)
                gain = np.where(allowed_error > 0, least, gain)
                margin = attainable(gain) - gain
                better_left = margin > 4 * _ROUGH_TOLERANCE * (np.abs(gain) + margin)
                allowed_error += np.where(better_left, margin / 2, 0.0)
        choice, gain, bias = relative_values(bellman, groups, reward, stopping, bias, choice, allowed_error)
        if not bellman.has_choices and not stopping.tolerance:
            # A Markov chain can fall back on state elimination, which is accurate however slowly it mixes.
            gain = groups.greatest(self._chain.gains(reward, 0.0, bias=bias)[0].values)
        gain = np.where(allowed_error < np.inf, gain, -np.inf)
        return choice, np.clip(gain, groups.least(reward[choice]), most), bias

    def _choose_components(self, gain: Floats, stopping: StoppingRule) -> tuple[Ints, Floats]:
        """The choice that leads to the best components, with -1 where it is best to stay, and each state's gain."""
        quotient = self._component_choice
        tighter = replace(stopping, final=False, tolerance=stopping.tolerance / 100)
        choice, values = iterate(quotient.bellman, quotient.rewards(gain), tighter, quotient.gather(self.start))
        return quotient.lift(choice), values[quotient.image]

    def _improve_bias(self, reward: Floats, stopping: StoppingRule, choice: Ints, gains: Floats, bias: Floats) -> Ints:
        """A policy with these gains that also satisfies the second optimality equation, ``g + h = max(r + P h)``.

        The maximum is over the pairs that keep the gain. This picks good actions in the transient states too.
        """
        bellman = self.bellman
        gain_change, error = bellman.advantages(np.zeros(len(reward)), gains)
        kept = gain_change >= -TERMS * error / bellman.rounding
        kept[choice] = True
        if kept.sum() == len(choice):
            return choice
        part, pairs, _ = self.dynamics.restricted(kept)
        excess = reward[pairs] - gains[part.pair_state]
        goal = max(stopping.tolerance, TERMS) * np.abs(gains).max()
        groups = Groups(np.zeros(len(choice), int)) if self._one_component else None
        bellman = bellman_for(part, 1.0)
        choice = relative_values(
            bellman, groups, excess, StoppingRule(residual=goal), bias, pairs.searchsorted(choice)
        )[0]
        # With several recurrent classes the equation has many solutions. Howard's policy iteration goes on until the
        # policy's own bias is one of them.
        for _ in range(_MAX_HOWARD_ITERATIONS if self.modest else 0):
            recurrence = Recurrence(bellman.for_rule(DecisionRule(choice)))
            if recurrence.single:
                break
            policy_bias = recurrence.bias(reward[pairs[choice]], proven=False)
            greedy, improvement, _ = bellman.improver(excess)(policy_bias, choice)
            improves = improvement > EVALUATION * (np.abs(policy_bias).max() + np.abs(gains).max())
            if not improves.any():
                break
            choice = np.where(improves, greedy, choice)
        return pairs[choice]


class _Evaluator(PolicyEvaluator):
    def __init__(self, product: ProductMDP, rule: DecisionRule, start: Floats):
        super().__init__(product, rule, start)
        self._recurrence = Recurrence(bellman_for(product.dynamics, 1.0).for_rule(rule))

    def values(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        return self._recurrence.gains(*self._reward(quantity, absolute), self.start)[0]

    def proven(self, quantity: Quantity, absolute: bool = False) -> Values:
        return self._recurrence.proven_gains(*self._reward(quantity, absolute), self.start)

    def occupancy(self) -> Occupancy:
        return self.flow(self._recurrence.proven_shares(self.start))

    def bias(self, quantity: Quantity) -> Floats:
        return self._recurrence.bias(*self._reward(quantity))

    def _reward(self, quantity: Quantity, absolute: bool = False) -> tuple[Floats, Floats | float]:
        reward = self.product.metric_rewards(quantity)
        return mean_reward(self._recurrence.chain, self.rule, np.abs(reward) if absolute else reward)
