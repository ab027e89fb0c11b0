"""Pricing for the total reward: policy iteration over proper policies, on ``v = max(r + P v)``.

Each reward is solved in its `ZeroRewardQuotient`, where that equation has one solution unless some end component has a
positive gain. Such a component is an unbounded ray of the LP, and is raised as one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints
from lpmdp.dp.accelerations import solve_topologically
from lpmdp.dp.bounds import Bound, enclose, enclose_topologically
from lpmdp.dp.iteration import maximise
from lpmdp.dp.perturbation import without_long_episodes
from lpmdp.dp.proper import UnboundedRay, improper_states, raise_best_ray, stuck_states
from lpmdp.dp.stopping import StoppingRule
from lpmdp.formulations.pricing import DPResult
from lpmdp.formulations.stationary_pricing import StationaryPricing
from lpmdp.graph.quotient import Quotient
from lpmdp.policy.rule import DecisionRule
from lpmdp.reductions.finite_totals import undecided_gain_error
from lpmdp.reductions.shortest_path import ShortestPath
from lpmdp.reductions.zero_reward_quotient import ZeroRewardQuotient
from lpmdp.verify.proof import Witness


class TotalPricing(StationaryPricing):
    reduction: ShortestPath
    _last_quotient: ZeroRewardQuotient | None = None

    def optimise(self, reward: Floats, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        collapsed = self._collapse(reward)
        reward, quotient = collapsed.restrict(reward), collapsed.quotient
        found = _by_sweeps(collapsed, reward, stopping) if guess is None else None
        choice, values = found or self._by_policy_iteration(collapsed, reward, stopping, guess)
        if quotient is not None:
            choice, values = self._confine_to_stays(quotient.lift(choice)), values[quotient.image]
        return DPResult(DecisionRule(choice), values)

    def _by_policy_iteration(
        self, collapsed: ZeroRewardQuotient, reward: Floats, stopping: StoppingRule, guess: DPResult | None
    ) -> tuple[Ints, Floats]:
        quotient, bellman, may_be_improper = collapsed.quotient, collapsed.shortened, collapsed.may_be_improper
        start = collapsed.gather(self.reduction.start)
        if quotient is not None and stopping.weights is not None:
            stopping = replace(stopping, weights=quotient.gather(stopping.weights))
        choice, values = (None, None) if guess is None else collapsed.project(guess.rule.pairs, guess.values)
        if may_be_improper and (choice is None or improper_states(bellman.graph, choice).any()):
            choice, values = bellman.graph.attractor_policy(bellman.graph.terminating), None
        with self._lifting_rays(quotient):
            outcome = maximise(bellman, reward, stopping, start, values, choice, may_be_improper)
            costless_states = bellman.dynamics.pair_state[collapsed.costless]
            outcome.policy[costless_states] = collapsed.costless
            outcome.values[costless_states] = 0
            return without_long_episodes(bellman, reward, outcome, may_be_improper)

    def quick_witnesses(self, reward: Floats, dp_result: DPResult, tolerance: float) -> tuple[Witness, Witness] | None:
        if self.reduction.reward_error is not None:
            return None
        collapsed = self._collapse(reward)
        choice, values = collapsed.project(dp_result.rule.pairs, dp_result.values)
        found = enclose_topologically(collapsed.bellman, collapsed.restrict(reward), choice, values, tolerance)
        return None if found is None else self._lifted(collapsed, *found)

    def witnesses(self, reward: Floats, dp_result: DPResult, goal: float, both_sides: bool) -> tuple[Witness, Witness]:
        collapsed, reward_error = self._collapse(reward), self.reduction.reward_error
        quotient, bellman, may_be_improper = collapsed.quotient, collapsed.shortened, collapsed.may_be_improper
        reward = collapsed.restrict(reward)
        reward_error = np.zeros(len(reward)) if reward_error is None else collapsed.restrict(reward_error)
        choice, values = collapsed.project(dp_result.rule.pairs, dp_result.values)
        if may_be_improper and improper_states(bellman.graph, choice).any():
            choice = bellman.graph.attractor_policy(bellman.graph.terminating)
        scale = self._at_start(np.abs(dp_result.values))
        with self._lifting_rays(quotient):
            above, below = enclose(
                bellman, reward, choice, values, goal, may_be_improper, reward_error, both_sides, scale
            )
        if len(collapsed.costless):  # these states are worth exactly 0, which no state exceeds
            free = bellman.graph.states_of(bellman.graph.pair_mask(collapsed.costless))
            above = Bound(*(np.where(free | (above.values + above.correction > 0), 0.0, part) for part in above))
            below = Bound(*(np.where(free, 0.0, part) for part in below))
        return self._lifted(collapsed, above, below)

    def _lifted(self, collapsed: ZeroRewardQuotient, above: Bound, below: Bound) -> tuple[Witness, Witness]:
        if (quotient := collapsed.quotient) is not None:
            above, below = above.at(quotient.image), below.at(quotient.image)
        return self.reduction.lift_bounds(above, below)

    def guess(self, rule: DecisionRule | None, values: Floats | None, reward: Floats) -> DPResult | None:
        if values is None or not np.isfinite(values := self.reduction.restrict_values(values)).all():
            if rule is None:
                return None
            is_proper = self.reduction.is_proper(rule, self._bellman.graph)
            values = self.evaluate(rule, reward) if is_proper else np.zeros(len(self.reduction.start))
        return DPResult(DecisionRule(self._bellman.improver(reward)(values, None).choice), values)

    def _collapse(self, reward: Floats) -> ZeroRewardQuotient:
        """This reward's quotient. The last one is cached."""
        in_end_component, reward_error = self.reduction.in_end_component, self.reduction.reward_error
        highest = reward if reward_error is None else reward + reward_error
        costs_only = bool(highest.max() <= 0)
        zeros = reward == 0 if reward_error is None else (reward == 0) & (highest == 0)
        if not costs_only:
            zeros &= in_end_component
        if self._last_quotient is None or not self._last_quotient.serves(zeros, costs_only):
            self._last_quotient = ZeroRewardQuotient(self._bellman, in_end_component, zeros, costs_only)
        return self._last_quotient

    def _confine_to_stays(self, choice: Ints) -> Ints:
        """The choice, changed so that a component whose stay action it plays is never left, as once it is lifted."""
        reduction, graph = self.reduction, self._bellman.graph
        if self._n_rows == 1 or not (stays := reduction.is_stay_action(choice)).any():
            return choice
        inner = graph.attractor_policy(graph.pair_mask(choice[stays]), reduction.restrict(reduction.zero_reward_pairs))
        return np.where(inner >= 0, inner, choice)

    @contextmanager
    def _lifting_rays(self, quotient: Quotient | None) -> Iterator[None]:
        """Restates an unbounded ray of the quotient as one of the LP.

        Without limits, the reduction has removed every provably positive gain, so a ray means one too near 0 to decide.
        """
        try:
            yield
        except UnboundedRay as ray:
            reduction, graph = self.reduction, self._bellman.graph
            pairs = ray.pairs if quotient is None else quotient.pairs[ray.pairs]
            if self._n_rows == 1:
                raise undecided_gain_error(reduction.name_states(reduction.dynamics.pair_state[pairs])) from None
            if quotient is not None:
                raise_best_ray(graph, graph.pair_mask(pairs).astype(float), quotient.lift(ray.choice))
            raise


def _by_sweeps(collapsed: ZeroRewardQuotient, reward: Floats, stopping: StoppingRule) -> tuple[Ints, Floats] | None:
    """A proper policy and its values by topological value iteration alone, if that suits the model and the rule."""
    if stopping.method != "auto" or not stopping.tolerance:
        return None
    found = solve_topologically(collapsed.bellman, reward, stopping)
    if found is None or (collapsed.may_be_improper and stuck_states(collapsed.bellman, *found).any()):
        return None
    if stopping.final:
        monitor.report(stopping.tolerance * float(np.abs(found[1]).max()))
    return found
