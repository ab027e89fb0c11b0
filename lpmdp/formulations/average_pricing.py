"""Pricing for the long-run average of a multichain MDP, by decomposition into maximal end components.

1. In each of the `EndComponents`, relative value iteration solves ``g + h = max(r + P h)`` for the one optimal gain.
2. Which component to stay in is then a stochastic shortest path problem, the `WeightedQuotient`.

The witnesses follow the same two steps: Odoni's bound on the gain of each component, and a bound on the shortest path
problem in which staying pays that much. `lpmdp.verify.bounds` says why they are enough, and checks them.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.dp.bounds import GainBound, enclose, enclose_gains, plain_gain_bound, with_room
from lpmdp.dp.chain_values import mean_reward
from lpmdp.dp.iteration import iterate
from lpmdp.dp.relative_values import relative_values, vanishing_gain
from lpmdp.dp.stopping import StoppingRule
from lpmdp.formulations.average_bias import improve_bias
from lpmdp.formulations.pricing import DPResult
from lpmdp.formulations.recurrence import Recurrence
from lpmdp.formulations.tabular import TabularMDP, TabularPricing
from lpmdp.policy.rule import DecisionRule
from lpmdp.reductions.end_components import EndComponents
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.reduction import Reduction
from lpmdp.reductions.weighted_quotient import WeightedQuotient
from lpmdp.verify.proof import Witness

_ROUGH_TOLERANCE = 0.05
"""The relative accuracy of a first pass, which need only show which components are clearly better left."""

_CLEAR_MARGIN = 2 * 2 * _ROUGH_TOLERANCE
"""A component is clearly better left if that gains this share: twice what the two rough gains may err by together."""

_VANISHING_ROOM = 4  # for the rounding that the proof adds to such a gain


def in_models_units(product: ProductMDP, witness: Witness) -> Witness:
    """The witness with the bias of the model itself, which differs from that of its uniformisation by a factor."""
    if product.change is None or witness.bias is None:
        return witness
    return replace(witness, bias=product.change.step * witness.bias)


class AveragePricing(TabularPricing):
    """``one_component`` says that every run settles in the same maximal end component."""

    def __init__(self, reduction: Reduction, model: TabularMDP):
        super().__init__(reduction, model)
        self._may_stay = None if reduction.excluded is None else ~reduction.excluded  # None without a ban
        self._classes, self._inside = model.bellman.graph.end_components(self._may_stay)
        self.one_component = self._classes.max() == 0 and reduction.dynamics.termination is None

    def optimise(self, reward: Floats, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        dynamics, has_ban = self.reduction.dynamics, self._may_stay is not None
        bias, values = np.zeros(dynamics.n_states), np.zeros(dynamics.n_states)
        choice = dynamics.offsets[:-1]
        if self._inside.any():
            states, pairs = self._components.state_to_whole, self._components.pair_to_whole
            first_bias = None if guess is None or guess.bias is None else guess.bias[states]
            inner_choice, gain, bias[states] = self._solve_components(reward[pairs], stopping, first_bias)
            if self.one_component:
                choice, values = self._entering.copy(), np.full(dynamics.n_states, gain[0])
            else:
                choice, values = self._choose_components(gain, stopping)
            stays = (choice[states] < 0) | self.one_component
            choice[states[stays]] = pairs[inner_choice[stays]]
        elif has_ban:  # it forbids staying in any end component, so the episode must end
            choice = self._bellman.graph.attractor_policy(self._bellman.graph.terminating)
        dp_result = DPResult(DecisionRule(choice), values, bias)
        if stopping.final and not has_ban and (self.exact_is_cheap or not self._inside.all()):
            return improve_bias(
                self._bellman, reward, dp_result, stopping.tolerance, self.one_component, self.exact_is_cheap
            )
        return dp_result

    def polish(self, reward: Floats, dp_result: DPResult) -> DPResult:
        """Takes the policy's own gains, since step 2 loses digits if a run needs very long to reach a component."""
        rule, gains, bias = super().polish(reward, dp_result)
        if not self.one_component:
            gains = Recurrence(self._bellman.for_rule(rule)).gains(reward[rule.pairs], 0.0, bias=bias)[0].values
        return DPResult(rule, gains, bias)

    def witnesses(self, reward: Floats, dp_result: DPResult, goal: float, both_sides: bool) -> tuple[Witness, Witness]:
        rule, values, bias = dp_result
        assert bias is not None
        if np.abs(values).max() < (vanishing := self.vanishing(reward)):
            goal = max(goal, vanishing)
        product = self.reduction.product
        above = in_models_units(product, self._upper_witness(reward, values, bias, goal))
        if not both_sides:
            return above, above
        goal = max(goal, self._at_start(above.values - values))  # the gap is the wider of the two sides
        chain = Recurrence(self._bellman.for_rule(rule))
        return above, in_models_units(product, chain.proven_gains(reward[rule.pairs], 0.0, None, goal / 2, bias).below)

    def vanishing(self, reward: Floats) -> float:
        return _VANISHING_ROOM * vanishing_gain(self._bellman, reward)

    def evaluate(
        self, rule: DecisionRule, reward: Floats, tolerance: float = 0.0, guess: Floats | None = None
    ) -> Floats:
        return self._model.poisson(rule).bias(rule.mean(reward[rule.pairs]), tolerance, guess)

    def _total(self, rule: DecisionRule, reward: Floats, values: Floats) -> float:
        poisson = self._model.poisson(rule)
        return float(poisson.gains(poisson.chain.advantages(rule.mean(reward[rule.pairs]), values)[0])[0])

    def measure(self, rule: DecisionRule) -> Floats:
        recurrence, start = Recurrence(self._bellman.for_rule(rule, self._n_rows)), self.reduction.start
        gains = (recurrence.gains(*mean_reward(recurrence.chain, rule, row), start)[0] for row in self._model.table)
        return np.array([self._at_start(gain.values) for gain in gains])

    def guess(self, rule: DecisionRule | None, values: Floats | None, reward: Floats) -> DPResult | None:
        """Only the bias matters. Values are taken to be relative values."""
        if values is None or not np.isfinite(values).all():
            if rule is None:
                return None
            values = Recurrence(self._bellman.for_rule(rule)).bias(rule.mean(reward[rule.pairs]), proven=False)
        return DPResult(DecisionRule(self.reduction.dynamics.offsets[:-1]), np.zeros(len(values)), values)

    @cached_property
    def _components(self) -> EndComponents:
        return EndComponents(self._bellman, self._classes, self._inside)

    @cached_property
    def _quotient(self) -> WeightedQuotient:
        return WeightedQuotient(self._bellman, self._classes, self._inside, maximal=self._may_stay is None)

    @cached_property
    def _chain(self) -> Recurrence:
        """The end components as a Markov chain, for when they leave no choice of action."""
        return Recurrence(self._components.bellman, self._components.groups.labels)

    @cached_property
    def _entering(self) -> Ints:
        """A choice in each state that leads into the end components."""
        return self._bellman.graph.attractor_policy(self._inside)

    def _solve_components(
        self, reward: Floats, stopping: StoppingRule, bias: Floats | None
    ) -> tuple[Ints, Floats, Floats]:
        """Step 1: the best choice for staying in each component, the components' gains, and the bias.

        A component that is clearly better left needs only a rough gain.
        """
        bellman, groups = self._components.bellman, self._components.groups
        choice = None if bias is None else bellman.improver(reward)(bias, None).choice
        rough = StoppingRule(stopping.method, _ROUGH_TOLERANCE, stopping.sweeps)
        best_reward = bellman.greatest(reward)
        least, most = groups.least(best_reward), groups.greatest(best_reward)  # each gain lies between these
        allowed_error = np.zeros(groups.count)

        def attainable(gain: Floats) -> Floats:
            """The gain from each component if a policy may also move on to another."""
            return groups.least(self._choose_components(gain, rough)[1][self._components.state_to_whole])

        if not (self.one_component or self.exact_is_cheap):
            allowed_error[(most <= attainable(least)) & (least < most)] = np.inf
            if stopping.tolerance < _ROUGH_TOLERANCE:
                choice, gain, bias = relative_values(bellman, groups, reward, rough, bias, choice, allowed_error)
                gain = np.where(allowed_error > 0, least, gain)
                margin = attainable(gain) - gain
                better_left = margin > _CLEAR_MARGIN * (np.abs(gain) + margin)
                allowed_error += np.where(better_left, margin / 2, 0.0)
        choice, gain, bias = relative_values(bellman, groups, reward, stopping, bias, choice, allowed_error)
        if not bellman.has_choices and not stopping.tolerance:
            # A Markov chain can fall back on state elimination, which is accurate however slowly it mixes.
            gain = groups.greatest(self._chain.gains(reward, 0.0, bias=bias)[0].values)
        gain = np.where(allowed_error < np.inf, gain, -np.inf)
        return choice, np.clip(gain, groups.least(reward[choice]), most), bias

    def _choose_components(self, gain: Floats, stopping: StoppingRule) -> tuple[Ints, Floats]:
        """Step 2: the choice that leads to the best components, or -1 where it stays, and each state's gain."""
        quotient = self._quotient
        tighter = replace(stopping, final=False, tolerance=stopping.tolerance / 2)  # the gains err too
        start = quotient.gather(self.reduction.start)
        choice, values = iterate(quotient.bellman, quotient.rewards(gain), tighter, start)
        return quotient.lift(choice), values[quotient.image]

    def _upper_witness(self, reward: Floats, values: Floats, bias: Floats, goal: float) -> Witness:
        n, graph = len(values), self._bellman.graph
        passing = ~self._inside if self._may_stay is None else ~self._inside & self._may_stay
        ranks = () if self._inside.all() else (graph.settling_order(self._classes, passing),)
        if not self._inside.any():  # every policy ends, and has a gain of 0
            return Witness(np.zeros(n), ranks=ranks)

        # Step 1: bound each component's gain.
        states, pairs = self._components.state_to_whole, self._components.pair_to_whole
        bound = self._gain_bound(reward[pairs], values[states], bias[states], goal)
        bias = np.zeros((len(bound.bias), n))
        bias[:, states] = bound.bias
        # No state does better than the best component, or than the 0 of an episode that ends.
        best = bound.gain.max() if self.reduction.dynamics.termination is None else bound.gain.max(initial=0)
        uniform = Witness(np.full(n, best), None, bias[0] if len(bias) == 1 else bias, ranks)
        if self.one_component:
            return uniform

        # Step 2: bound the best choice of component, when staying in each pays its bound.
        quotient = self._quotient
        stay_rewards, quotient_values = quotient.rewards(bound.padded), values[quotient.states]
        choice = quotient.bellman.improver(stay_rewards)(quotient_values, None).choice
        above = enclose(quotient.bellman, stay_rewards, choice, quotient_values, goal, both_sides=False)[0]
        if above.error.max() > goal:  # the graph alone shows where every run ends, with a gain of 0
            may_stay = graph.reaching(graph.states_of(self._inside))
            if (best * may_stay - values).max() <= above.error.max():
                return replace(uniform, values=np.where(may_stay, best, 0.0))
        return replace(uniform, values=above.values[quotient.image], correction=above.correction[quotient.image])

    def _gain_bound(self, reward: Floats, values: Floats, bias: Floats, goal: float) -> GainBound:
        """Odoni's bound on each component's gain, refined until it is within ``goal`` of the claimed values."""
        bellman, groups = self._components.bellman, self._components.groups
        greedy = bellman.improver(reward)(bias, None).choice
        odoni = groups.greatest(with_room(bellman).residuals(reward, bias, greedy)[0])
        bound = GainBound(odoni, bias[None]).least(plain_gain_bound(bellman, groups, bellman.greatest(reward)), groups)
        claimed = groups.least(values)
        if (too_loose := bound.gain - claimed > goal).any():
            goals = np.where(too_loose, goal, np.inf)
            bound = bound.least(enclose_gains(bellman, groups, reward, greedy, bias, goals)[0], groups)
            if not bellman.has_choices and (bound.gain - claimed > goal).any():
                bound = self._chain.tightened(bound, reward)
        return bound
