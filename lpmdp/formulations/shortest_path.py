"""The total reward as a stochastic shortest path problem.

The Bellman equation ``v = max(r + P v)`` has one solution if some policy is proper, which means sure to end, and every
improper one loses without bound. These steps bring the product MDP to that form and keep every finite optimum:

1. Keep the pairs with which a policy can be sure to reach the label ``until``, and to obey the ban.
2. Without ``until``, give each zero-reward end component a stay action, which ends the episode and earns nothing.
3. Without limits, remove the states whose optimum is infinite or undefined. With limits, keep the policies whose totals
   are all finite, and refuse the question if another could compete.
4. With ``until``, turn end components whose rewards cancel into zero-reward ones by potential-based shaping.
5. For each reward that is optimised, collapse its zero-reward end components to single states.

None of this is trusted: the witnesses that `lpmdp.dp.bounds` finds for the result are mapped back, and checked there.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.bellman.compiled import bellman_for, bellman_like
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.bounds import Bound, enclose, with_room
from lpmdp.dp.iteration import iterate
from lpmdp.dp.perturbation import without_long_episodes
from lpmdp.dp.proper import UnboundedRay, improper_states, raise_best_ray
from lpmdp.dp.stopping import StoppingRule
from lpmdp.errors import InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.formulations.loops import GainClasses, UndecidedGain, classify, viable_end_components
from lpmdp.formulations.occupancy_lp import DPResult
from lpmdp.formulations.presolve import Ban
from lpmdp.formulations.stationary import StationaryLP, outflow
from lpmdp.linalg.solver_state import SolverState
from lpmdp.policy.rule import DecisionRule
from lpmdp.question import Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.quotient import Quotient
from lpmdp.verify.proof import Witness

_OTHER_CRITERIA = "Average(), Discounted(...) and Horizon(periods) are always defined."


class _Collapsed(NamedTuple):
    """The LP with one reward's zero-reward end components collapsed."""

    key: tuple[bool, bytes]
    quotient: Quotient | None
    bellman: BellmanOperator
    loops: bool
    """Whether other end components may remain, so that a policy can be improper."""
    costless: Ints
    """If no reward is positive: a pair for each state that can end at no cost, however long that may take."""


class ShortestPathLP(StationaryLP):
    """The occupancy LP of `Total`. ``_states`` and ``_pairs`` give its states and pairs in the product MDP.

    A stay action has the product's ``n_pairs`` as its entry in ``_pairs``.
    """

    def __init__(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None, until: str | None):
        super().__init__(product, rows, start, ban)
        graph = self.graph
        self._until = until
        self._starts = product.lift_start(start) > 0
        pair_state = product.dynamics.pair_state
        table = [product.undiscounted_rewards(row.quantity) for row in rows]

        allowed = np.ones(len(pair_state), bool) if until is None else self._reaching_label()
        may_stay = np.ones(len(pair_state), bool) if ban is None else ~ban.not_for_ever
        if ban is not None:
            self._obeying_ban = graph.almost_surely(
                graph.terminating | (may_stay & (until is None)), allowed & ~ban.never
            )
            allowed = self._obeying_ban.copy()
            self.unsafe = ~graph.states_of(self._obeying_ban)
            ban.require(self.unsafe, self._starts)
        if len(rows) > 1:  # an unreachable end component must not count against the limits
            allowed &= graph.reachable(self._starts, allowed)[pair_state]
        classes, inside = graph.end_components(allowed)
        self._zero_pairs = np.zeros_like(inside)
        self._zero_classes = np.full(len(self._starts), -1)
        if until is None:
            zero_reward = inside & may_stay & ~np.any(table, axis=0)
            self._zero_classes, self._zero_pairs = (
                (classes, inside) if (zero_reward == inside).all() else graph.end_components(zero_reward)
            )
        self._outside_values = np.full(len(self._starts), np.nan)
        self._potential = np.zeros(len(self._starts))
        self._positive = np.zeros_like(inside)
        self._potential_error = np.zeros(len(self._starts))
        self._cancelling: Mask | None = None
        self._error_bound: Floats | None = None  # the error of each shaped reward
        if (inside & ~self._zero_pairs).any():
            if len(rows) == 1:
                allowed = self._finite_optimum_pairs(allowed, inside, table)
            else:
                allowed = self._finite_total_pairs(allowed, inside & may_stay, table)
        elif len(rows) == 1:
            self._outside_values[:] = -np.inf
        self._restrict(allowed, inside, table, product.lift_start(start))
        self._collapsed: _Collapsed | None = None
        self.may_need_mixture = until is None
        self.end_component_pairs, self.zero_reward_pairs = inside, self._zero_pairs

    def _reaching_label(self) -> Mask:
        """The pairs that keep it possible to reach the label surely."""
        graph = self.graph
        allowed = ~self.product.ending_elsewhere
        if not allowed.all() or graph.end_components()[1].any():
            allowed = graph.almost_surely(graph.terminating, allowed)
        if (lost := self._starts & ~graph.states_of(allowed)).any():
            raise InfeasibleError(
                f"No policy is sure to reach {self._until!r} from {self._name(lost)}. Use Total() with "
                f"maximize=probability({self._until!r}) to see how near one comes, or start elsewhere."
            )
        return allowed

    def _finite_optimum_pairs(self, allowed: Mask, inside: Mask, table: list[Floats]) -> Mask:
        """Without limits: the pairs of the states with a finite optimum. It records the other states' values."""
        graph, pair_state = self.graph, self.graph.dynamics.pair_state
        try:
            classified = classify(graph, inside, table[0])
        except UndecidedGain as undecided:
            raise _undecided_gain(self.product.name(undecided.states)) from None
        self._positive, cancelling = classified.positive, classified.cancelling
        if self._until:
            safe = allowed
        else:
            safe = graph.almost_surely(graph.terminating | self._zero_pairs | self._positive | cancelling, allowed)
        self._safe = safe
        infinite = graph.reaching(graph.states_of(self._positive), safe)
        if (infinite & self._starts).any():
            component = graph.reachable(self._starts, safe) & graph.states_of(self._positive)
            raise UnboundedError(
                f"The total has no bound: a policy can improve it for ever by looping through {self._name(component)}. "
                f"Limit that loop, or change the criterion: {_OTHER_CRITERIA}"
            )
        undefined = np.zeros_like(infinite)
        if self._until is None:
            undefined = graph.reaching(graph.states_of(self._positive)) & ~graph.states_of(safe) | graph.states_of(
                cancelling
            )
            undefined = graph.reaching(undefined) & ~infinite
            if (undefined & self._starts).any():
                component = graph.reachable(self._starts) & graph.states_of(cancelling | self._positive)
                raise UnsupportedError(
                    f"The total has no value: in {self._name(component)} gains and losses go on for ever, and neither "
                    f"wins. Use Total(until=label) if the episode must end. {_OTHER_CRITERIA}"
                )
        elif cancelling.any():
            table[0] = self._shaped(table[0], classified)
        self._require_start(safe, inside)
        self._outside_values = np.select([infinite, undefined], [np.inf, np.nan], -np.inf)
        return safe & ~(infinite | undefined)[pair_state]

    def _shaped(self, reward: Floats, classified: GainClasses) -> Floats:
        """Potential-based shaping: ``r + P h - h``, which is 0 on the cancelling pairs.

        It lowers a proper policy's value by ``h``, so the start's ``h`` moves into the objective's constant. The
        potential and the error bounds are recorded for `unfold` and `witnesses`.
        """
        dynamics = self.graph.dynamics
        error = classified.potential_error
        shaped, rounding = with_room(bellman_for(dynamics, 1.0)).advantages(reward, classified.potential)
        # The potential's error at a state counts only as often as the state is entered or left.
        error_bound = abs(outflow(dynamics, 1.0)).T @ error + rounding
        self._potential, self._potential_error, self._cancelling = classified.potential, error, classified.cancelling
        members = self.graph.states_of(classified.cancelling)
        touching = members[dynamics.pair_state] | (dynamics.matrix @ members.astype(float) > 0)
        self._error_bound = np.where(classified.cancelling | ~touching, 0.0, error_bound)
        self.constants[0] += (self.product.lift_start(self._model_start) * classified.potential).sum()
        return np.where(classified.cancelling, 0.0, shaped)

    def _finite_total_pairs(self, allowed: Mask, inside: Mask, table: list[Floats]) -> Mask:
        """With limits: the pairs of the policies whose totals are all finite, if no other policy can compete."""
        if self._until:
            with suppress(UndecidedGain):  # the proof for the priced reward will then decide
                if (classified := classify(self.graph, inside, table[0])).cancelling.any():
                    table[0] = self._shaped(table[0], classified)
            return allowed
        graph = self.graph
        safe = graph.almost_surely(graph.terminating | self._zero_pairs, allowed)
        # An end component that can be left and that changes the objective is not refused here: the priced reward will
        # show whether staying in it loses.
        viable = viable_end_components(graph, inside, table, self.rows)
        viable = viable & ~safe | graph.end_components(viable & (table[0] == 0))[1]
        if (viable & np.any(table, axis=0)).any():
            raise UnsupportedError(
                f"A policy could stay for ever in {self._name(graph.states_of(viable & np.any(table, axis=0)))}, "
                "where a total is infinite or has no value, without breaking a limit. Make those states terminal, or "
                f"use Total(until=label). {_OTHER_CRITERIA}"
            )
        if (self._starts & ~graph.states_of(safe)).any() and not table[0][inside].any():
            raise InfeasibleError(
                f"Every policy may stay for ever in {self._name(self._traps(safe, inside))}, which breaks a limit."
            )
        self._require_start(safe, inside)
        self.omits_policies = True
        return safe & graph.reachable(self._starts, safe)[graph.dynamics.pair_state]

    def _require_start(self, safe: Mask, inside: Mask) -> None:
        if (self._starts & ~self.graph.states_of(safe)).any():
            policies, remedy = "every policy", "Make those states terminal, or start elsewhere."
            if self.ban is not None:
                policies, remedy = "every policy that meets the limits", "Loosen them, or make those states terminal."
            raise UnboundedError(
                f"The total is infinitely bad: {policies} may be caught for ever in a loop that costs, through "
                f"{self._name(self._traps(safe, inside))}. {remedy} {_OTHER_CRITERIA}"
            )

    def _traps(self, safe: Mask, inside: Mask) -> Mask:
        """The reachable states of end components from which no policy has a finite total."""
        return self.graph.reachable(self._starts) & self.graph.states_of(inside) & ~self.graph.states_of(safe)

    def _restrict(self, allowed: Mask, inside: Mask, table: list[Floats], start: Floats) -> None:
        """Builds the LP's dynamics from the allowed pairs, with one stay action for each zero-reward end component."""
        graph, dynamics = self.graph, self.graph.dynamics
        kept = graph.states_of(allowed)
        self._states = np.flatnonzero(kept)
        image = np.cumsum(kept) - 1
        members = np.flatnonzero((self._zero_classes >= 0) & kept)
        _, firsts, sizes = np.unique(self._zero_classes[members], return_index=True, return_counts=True)
        alone = np.zeros_like(kept)
        alone[members[firsts[sizes == 1]]] = True
        # In a component of one state, the stay action replaces the self-loops.
        pairs = np.flatnonzero(allowed & ~(self._zero_pairs & alone[dynamics.pair_state]))
        positions = pairs.searchsorted(dynamics.offsets[members[firsts]])
        order = np.argsort(members[firsts])
        owners = np.insert(dynamics.pair_state[pairs], positions[order], members[firsts][order])
        self._pairs = pairs = np.insert(pairs, positions[order], dynamics.n_pairs)
        if kept.all() and not len(members) and len(pairs) == dynamics.n_pairs:
            self.dynamics, self.table, self._in_end_component = dynamics, table, inside
        else:
            self.dynamics = dynamics.select(pairs, image[owners], None if kept.all() else image)
            self.table = [np.append(row, 0.0)[pairs] for row in table]
            self._in_end_component = np.append(inside, False)[pairs]
        self.start = start[self._states]
        if self._error_bound is not None:
            self._error_bound = np.append(self._error_bound, 0.0)[pairs]
        self.bellman = bellman_for(self.dynamics, 1.0, SolverState(graph) if kept.all() else None)

    def optimise(self, reward: Floats, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        _, quotient, bellman, loops, costless = self._collapse(reward)
        start, values, choice = self.start, None, None
        if guess is not None:
            values, choice = guess.values, guess.rule.pairs
        if quotient is not None:
            start = quotient.gather(start)
            if stopping.weights is not None:
                stopping = replace(stopping, weights=quotient.gather(stopping.weights))
            if values is not None and choice is not None:
                values, choice = values[quotient.states], quotient.project(choice)
        if loops and (choice is None or improper_states(bellman.graph, choice).any()):
            values, choice = None, bellman.graph.attractor_policy(bellman.graph.terminating)
        with self._lifting_rays(reward):
            collapsed_reward = reward if quotient is None else reward[quotient.pairs]
            choice, values = iterate(bellman, collapsed_reward, stopping, start, values, choice, loops)
            costless_states = bellman.dynamics.pair_state[costless]
            choice[costless_states] = costless
            values[costless_states] = 0
            choice, values = without_long_episodes(bellman, collapsed_reward, choice, values, loops)
        if quotient is not None:
            choice, values = self._confine_to_stays(quotient.lift(choice)), values[quotient.image]
        return DPResult(DecisionRule(choice), values)

    def witnesses(self, reward: Floats, dp_result: DPResult, goal: float, both_sides: bool) -> tuple[Witness, Witness]:
        _, quotient, bellman, loops, costless = self._collapse(reward)
        choice, values = dp_result.rule.pairs, dp_result.values
        with self._lifting_rays(reward):
            error_bound = np.zeros(len(reward)) if self._error_bound is None else self._error_bound
            if quotient is not None:
                reward, error_bound = reward[quotient.pairs], error_bound[quotient.pairs]
                choice, values = quotient.project(choice), values[quotient.states]
            if loops and improper_states(bellman.graph, choice).any():
                choice = bellman.graph.attractor_policy(bellman.graph.terminating)
            above, below = enclose(bellman, reward, choice, values, goal, loops, error_bound, both_sides)
        if len(costless):  # these states are worth exactly 0, which no state exceeds
            free = bellman.graph.states_of(bellman.graph.pair_mask(costless))
            above = Bound(*(np.where(free | (above.values + above.correction > 0), 0.0, part) for part in above))
            below = Bound(*(np.where(free, 0.0, part) for part in below))
        if quotient is not None:
            above, below = above.at(quotient.image), below.at(quotient.image)
        upper, lower = (
            Witness(self._spread(b.values, np.nan), self._spread(b.correction, 0.0)) for b in (above, below)
        )
        if self._cancelling is None:
            return upper, lower
        shaped = np.vstack([self._potential, upper.values, self._potential_error])
        return Witness(shaped, upper.correction, cancelling=self._cancelling), lower

    @property
    def outside(self) -> Mask | None:
        return None if len(self._states) == len(self._starts) else self._spread(np.zeros(len(self._states)), 1.0) > 0

    def _spread(self, values: Floats, elsewhere: float) -> Floats:
        """An array over the LP's states, as one over the product MDP's."""
        if len(self._states) == len(self._starts):
            return values
        spread = np.full(len(self._starts), elsewhere)
        spread[self._states] = values
        return spread

    def magnitudes(self, values: Floats) -> Floats:
        return np.abs(values + self._potential[self._states])

    def admits(self, rule: DecisionRule) -> bool:
        return not (self._in_end_component.any() and improper_states(self.bellman.graph, rule.pairs).any())

    def guess(self, rule: DecisionRule | None, values: Floats | None, reward: Floats) -> DPResult | None:
        if values is None or not np.isfinite(values := (values - self._potential)[self._states]).all():
            if rule is None:
                return None
            values = self.evaluate(rule, reward) if self.admits(rule) else np.zeros(len(self.start))
        return DPResult(DecisionRule(self.bellman.improver(reward)(values, None).choice), values)

    def lift(self, rule: DecisionRule) -> DecisionRule:
        if self.dynamics is self.product.dynamics:
            return rule
        dynamics = self.product.dynamics
        pairs, owners = self._pairs[rule.pairs], self._states[rule.states]
        # A component whose stay action is played is never left. If the rule also leaves it, the result is a different
        # policy, which the certifier rejects.
        replaced = np.isin(self._zero_classes, self._zero_classes[owners[pairs == dynamics.n_pairs]])
        choice = self._outside_choice.copy()
        staying = np.flatnonzero(self._zero_pairs & replaced[dynamics.pair_state])[::-1]
        choice[dynamics.pair_state[staying]] = staying
        unchanged = ~replaced[owners]
        choice[owners[unchanged]] = pairs[unchanged]
        if rule.weights is None:
            return DecisionRule(choice)
        weights = np.zeros(dynamics.n_pairs)
        weights[choice], weights[pairs[unchanged]] = 1.0, rule.weights[unchanged]
        return DecisionRule.proportional(np.arange(len(weights)), weights, dynamics.pair_state)

    def unfold(self, values: Floats, weights: Sequence[float] | Floats = (1.0,)) -> Floats:
        unfolded: Floats = self._outside_values.copy()
        unfolded[self._states] = values
        return unfolded + float(weights[0]) * self._potential

    def unfold_flow(self, flow: Floats) -> Floats:
        n_pairs = self.product.dynamics.n_pairs
        return add_up(self._pairs, flow, n_pairs + 1)[:n_pairs]

    def name(self, states: Ints) -> str:
        return self.product.name(self._states[states])

    @cached_property
    def _outside_choice(self) -> Ints:
        """The choice in states outside the LP: toward a positive gain if there is one, or else toward an end."""
        graph = self.graph
        choice = graph.dynamics.offsets[:-1].copy()
        if len(self._states) < len(choice):
            goals = graph.terminating | self._zero_pairs
            safe = graph.almost_surely(goals) if self._until is None else self._reaching_label()
            choice = np.maximum(choice, graph.attractor_policy(goals & safe, safe))
            if self.ban is not None:
                obeying = graph.attractor_policy(goals & self._obeying_ban, self._obeying_ban)
                choice = np.where(obeying >= 0, obeying, choice)
            if self._positive.any() and self._until is None:
                positive = graph.attractor_policy(self._positive, self._safe)
                choice = np.where(positive >= 0, positive, choice)
        return choice

    def _collapse(self, reward: Floats) -> _Collapsed:
        """Collapses this reward's zero-reward end components. The last result is cached."""
        highest = reward if self._error_bound is None else reward + self._error_bound
        costs_only = bool(highest.max() <= 0)
        zeros = (reward == 0) & (highest == 0) & (self._in_end_component | costs_only)
        key = costs_only, zeros.tobytes()
        if self._collapsed is None or self._collapsed.key != key:
            bellman = self.bellman
            quotient = None
            inside = zeros & self._in_end_component
            if inside.any():
                classes, inside = bellman.graph.end_components(inside)
            if inside.any():
                quotient = Quotient(bellman.graph, classes, inside)
                bellman, zeros = bellman_like(bellman, quotient.dynamics), zeros[quotient.pairs]
            graph = bellman.graph
            costless = np.zeros(0, int)
            if costs_only and (zeros & ~graph.terminating).any():
                sure = graph.almost_surely(graph.terminating, zeros)
                costless = graph.attractor_policy(sure & graph.terminating, sure)
                costless = costless[costless >= 0]
                if (cut := bellman.dynamics.ending_at(graph.pair_mask(costless))) is not bellman.dynamics:
                    bellman = bellman_for(cut, 1.0, bellman.solver_state)
                    bellman.rounding = self.bellman.rounding
            self._collapsed = _Collapsed(
                key, quotient, bellman, bool((self._in_end_component & ~inside).any()), costless
            )
        return self._collapsed

    def _confine_to_stays(self, choice: Ints) -> Ints:
        """The choice, changed so that a component whose stay action it plays is never left, just as after `lift`."""
        stays = self._pairs[choice] == self.product.dynamics.n_pairs
        if len(self.rows) == 1 or not stays.any():
            return choice
        graph = self.bellman.graph
        inner = graph.attractor_policy(graph.pair_mask(choice[stays]), np.append(self._zero_pairs, False)[self._pairs])
        return np.where(inner >= 0, inner, choice)

    @contextmanager
    def _lifting_rays(self, reward: Floats) -> Iterator[None]:
        """Restates an unbounded ray of the collapsed problem as one of this LP.

        Without limits, `classify` has removed every provably positive gain, so a ray means one too near 0 to decide.
        """
        try:
            yield
        except UnboundedRay as ray:
            quotient = self._collapse(reward).quotient
            pairs = ray.pairs if quotient is None else quotient.pairs[ray.pairs]
            if len(self.rows) == 1:
                raise _undecided_gain(self.name(self.pair_state[pairs])) from None
            if quotient is not None:
                raise_best_ray(
                    self.bellman.graph, self.bellman.graph.pair_mask(pairs).astype(float), quotient.lift(ray.choice)
                )
            raise

    def _name(self, states: Mask) -> str:
        return self.product.name(np.flatnonzero(states))


def _undecided_gain(states: str) -> UnsupportedError:
    return UnsupportedError(
        f"Looping through {states} gains or loses too little for float64 to tell which, so the total cannot be "
        f"proven. {_OTHER_CRITERIA}"
    )
