"""The total criterion's process: the part of a model in which a policy can be sure to end.

The graph decides first where totals are infinite. Staying for ever where nothing is earned becomes a pair that ends
the episode. What is left is a shortest-path problem, once loops of zero reward are collapsed.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.bellman.compiled import bellman_for
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.criteria.bans import Ban
from lpmdp.criteria.base import DPResult
from lpmdp.criteria.loops import Loops, TooFaint, classify, tempting
from lpmdp.criteria.stationary import StationaryLP, outflow
from lpmdp.dp.bounds import enclose
from lpmdp.dp.iteration import iterate
from lpmdp.dp.perturbation import without_long_episodes
from lpmdp.dp.proper import UnboundedRay, raise_best_loop, trapped
from lpmdp.dp.stopping import StoppingRule
from lpmdp.errors import InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.graph.analysis import Graph
from lpmdp.linalg.solver_state import SolverState
from lpmdp.policy.rule import DecisionRule
from lpmdp.question import Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.quotient import Quotient
from lpmdp.tolerances import EPSILON

_INSTEAD = "Average(), Discounted(...) and Horizon(periods) are always defined."


class _Collapsed(NamedTuple):
    key: tuple[bool, bytes]
    quotient: Quotient | None
    bellman: BellmanOperator
    loops: bool
    free: Ints
    """If nothing is ever gained: a pair for each state that can end at no cost, however long that may take."""


class ShortestPathLP(StationaryLP):
    def __init__(self, product: ProductMDP, rows: Sequence[Row], start: Floats, ban: Ban | None, until: str | None):
        super().__init__(product, rows, start, ban)
        self._graph = graph = Graph(product.dynamics)
        self._until, self._starts = until, product.entering(start) > 0
        pair_state = product.dynamics.pair_state
        table = [product.gains(row.quantity) for row in rows]

        allowed = np.ones(len(pair_state), bool) if until is None else self._reaching_label()
        lasting = np.ones(len(pair_state), bool) if ban is None else ~ban.not_for_ever
        if ban is not None:
            self._keeping = graph.surely(graph.terminating | (lasting & (until is None)), allowed & ~ban.never)
            allowed, self.unsafe = self._keeping.copy(), ~graph.owning(self._keeping)
            ban.require(self.unsafe, self._starts)
        if len(rows) > 1:  # a loop that cannot be entered must not count against the limits
            allowed &= graph.reachable(self._starts, allowed)[pair_state]
        classes, inside = graph.end_components(allowed)
        self._resting = np.zeros_like(inside)
        self._rests = np.full(len(self._starts), -1)
        if until is None:
            idle = inside & lasting & ~np.any(table, axis=0)
            self._rests, self._resting = (classes, inside) if (idle == inside).all() else graph.end_components(idle)
        self._outside, self._potential = np.full(len(self._starts), np.nan), np.zeros(len(self._starts))
        self._rich = np.zeros_like(inside)
        self._potential_error = np.zeros(len(self._starts))
        self._error_bound: Floats | None = None  # the error of each reward, once a potential has changed them
        if (inside & ~self._resting).any():
            if len(rows) == 1:
                allowed = self._finite(allowed, inside, table)
            else:
                allowed = self._sure(allowed, inside & lasting, table)
        elif len(rows) == 1:
            self._outside[:] = -np.inf
        self._restrict(allowed, inside, table, product.entering(start))
        self._collapsed: _Collapsed | None = None
        self.may_need_mixture = until is None
        self.circling, self.resting = inside, self._resting

    def _reaching_label(self) -> Mask:
        """The pairs that keep it possible to reach the label surely."""
        graph = self._graph
        allowed = ~self.product.ending_elsewhere
        if not allowed.all() or graph.end_components()[1].any():
            allowed = graph.surely(graph.terminating, allowed)
        if (lost := self._starts & ~graph.owning(allowed)).any():
            raise InfeasibleError(
                f"No policy is sure to reach {self._until!r} from {self._name(lost)}. Use Total() with "
                f"maximize=probability({self._until!r}) to see how near one comes, or start elsewhere."
            )
        return allowed

    def _finite(self, allowed: Mask, inside: Mask, table: list[Floats]) -> Mask:
        """Without limits: the pairs of the states with a finite optimum. It notes the others' values."""
        graph, pair_state = self._graph, self._graph.dynamics.pair_state
        try:
            loops = classify(graph, inside, table[0])
        except TooFaint as faint:
            raise _too_faint(self.product.name(faint.states)) from None
        self._rich, balanced = loops.rich, loops.balanced
        safe = (
            allowed if self._until else graph.surely(graph.terminating | self._resting | self._rich | balanced, allowed)
        )
        self._safe = safe
        infinite = graph.reaching(graph.owning(self._rich), safe)
        if (infinite & self._starts).any():
            loop = graph.reachable(self._starts, safe) & graph.owning(self._rich)
            raise UnboundedError(
                f"The total has no bound: a policy can improve it for ever by looping through {self._name(loop)}. "
                f"Limit that loop, or change the criterion: {_INSTEAD}"
            )
        undefined = np.zeros_like(infinite)
        if self._until is None:
            undefined = graph.reaching(graph.owning(self._rich)) & ~graph.owning(safe) | graph.owning(balanced)
            undefined = graph.reaching(undefined) & ~infinite
            if (undefined & self._starts).any():
                loop = graph.reachable(self._starts) & graph.owning(balanced | self._rich)
                raise UnsupportedError(
                    f"The total has no value: in {self._name(loop)} gains and losses go on for ever, and neither "
                    f"wins. Use Total(until=label) if the episode must end. {_INSTEAD}"
                )
        elif balanced.any():
            table[0] = self._shaped(table[0], loops)
        self._require_start(safe, inside)
        self._outside = np.select([infinite, undefined], [np.inf, np.nan], -np.inf)
        return safe & ~(infinite | undefined)[pair_state]

    def _shaped(self, reward: Floats, loops: Loops) -> Floats:
        """``r + P h - h`` for the potential ``h``, which is 0 on the loops that cancel. It notes the errors."""
        dynamics, error = self._graph.dynamics, loops.potential_error
        shaped, rounding = bellman_for(dynamics, 1.0).advantages(reward, loops.potential)
        # The potential's error at a state counts only as often as the state is entered or left.
        error_bound = abs(outflow(dynamics, 1.0)).T @ error + rounding
        self._potential, self._potential_error = loops.potential, error + EPSILON * np.abs(loops.potential)
        members = self._graph.owning(loops.balanced)
        touching = members[dynamics.pair_state] | (dynamics.matrix @ members.astype(float) > 0)
        self._error_bound = np.where(loops.balanced | ~touching, 0.0, error_bound)
        self.constants[0] += (self.product.entering(self._model_start) * loops.potential).sum()
        return np.where(loops.balanced, 0.0, shaped)

    def _sure(self, allowed: Mask, inside: Mask, table: list[Floats]) -> Mask:
        """With limits: the pairs of the policies whose totals are all finite, if no other policy can compete."""
        if self._until:
            with suppress(TooFaint):  # the proof for the priced reward will then decide
                if (loops := classify(self._graph, inside, table[0])).balanced.any():
                    table[0] = self._shaped(table[0], loops)
            return allowed
        graph = self._graph
        safe = graph.surely(graph.terminating | self._resting, allowed)
        # Of a loop that can be left and that changes the objective, prices will show whether it loses.
        left = tempting(graph, inside, table, self.rows)
        left = left & ~safe | graph.end_components(left & (table[0] == 0))[1]
        if (left & np.any(table, axis=0)).any():
            raise UnsupportedError(
                f"A policy could stay for ever in {self._name(graph.owning(left & np.any(table, axis=0)))}, where a "
                f"total is infinite or has no value, without breaking a limit. Make those states terminal, or use "
                f"Total(until=label). {_INSTEAD}"
            )
        if (self._starts & ~graph.owning(safe)).any() and not table[0][inside].any():
            raise InfeasibleError(
                f"Every policy may stay for ever in {self._name(self._traps(safe, inside))}, which breaks a limit."
            )
        self._require_start(safe, inside)
        self.omits_policies = True
        return safe & graph.reachable(self._starts, safe)[graph.dynamics.pair_state]

    def _require_start(self, safe: Mask, inside: Mask) -> None:
        if (self._starts & ~self._graph.owning(safe)).any():
            policies, remedy = "every policy", "Make those states terminal, or start elsewhere."
            if self.ban is not None:
                policies, remedy = "every policy that meets the limits", "Loosen them, or make those states terminal."
            raise UnboundedError(
                f"The total is infinitely bad: {policies} may be caught for ever in a loop that costs, through "
                f"{self._name(self._traps(safe, inside))}. {remedy} {_INSTEAD}"
            )

    def _traps(self, safe: Mask, inside: Mask) -> Mask:
        return self._graph.reachable(self._starts) & self._graph.owning(inside) & ~self._graph.owning(safe)

    def _restrict(self, allowed: Mask, inside: Mask, table: list[Floats], start: Floats) -> None:
        """Builds the process from the allowed pairs, and a pair that rests for each place where one can."""
        graph, dynamics = self._graph, self._graph.dynamics
        kept = graph.owning(allowed)
        self._states, image = np.flatnonzero(kept), np.cumsum(kept) - 1
        members = np.flatnonzero((self._rests >= 0) & kept)
        _, firsts, sizes = np.unique(self._rests[members], return_index=True, return_counts=True)
        alone = np.zeros_like(kept)
        alone[members[firsts[sizes == 1]]] = True
        pairs = np.flatnonzero(allowed & ~(self._resting & alone[dynamics.pair_state]))
        places = pairs.searchsorted(dynamics.offsets[members[firsts]])
        order = np.argsort(members[firsts])
        owners = np.insert(dynamics.pair_state[pairs], places[order], members[firsts][order])
        self._pairs = pairs = np.insert(pairs, places[order], dynamics.n_pairs)
        if kept.all() and not len(members) and len(pairs) == dynamics.n_pairs:
            self.dynamics, self.table, self._looping = dynamics, table, inside
        else:
            self.dynamics = dynamics.select(pairs, image[owners], None if kept.all() else image)
            self.table = [np.append(row, 0.0)[pairs] for row in table]
            self._looping = np.append(inside, False)[pairs]
        self.start = start[self._states]
        if self._error_bound is not None:
            self._error_bound = np.append(self._error_bound, 0.0)[pairs]
        self.bellman = bellman_for(self.dynamics, 1.0, SolverState(graph) if kept.all() else None)

    def optimise(self, reward: Floats, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        _, quotient, bellman, loops, free = self._collapse(reward)
        start, values, choice = self.start, None, None
        if guess is not None:
            values, choice = guess.values, guess.rule.pairs
        if quotient is not None:
            start = quotient.gather(start)
            stopping = (
                stopping if stopping.weights is None else replace(stopping, weights=quotient.gather(stopping.weights))
            )
            if values is not None and choice is not None:
                values, choice = values[quotient.states], quotient.project(choice)
        if loops and (choice is None or trapped(bellman.graph, choice).any()):
            values, choice = None, bellman.graph.approach(bellman.graph.terminating)
        with self._lifting_loops(reward):
            own = reward if quotient is None else reward[quotient.pairs]
            choice, values = iterate(bellman, own, stopping, start, values, choice, loops)
            choice[bellman.dynamics.pair_state[free]], values[bellman.dynamics.pair_state[free]] = free, 0
            choice, values = without_long_episodes(bellman, own, choice, values, loops)
        if quotient is not None:
            choice, values = self._staying(quotient.lift(choice)), values[quotient.image]
        return DPResult(DecisionRule(choice), values)

    def enclose(self, reward: Floats, dp_result: DPResult, goal: float) -> tuple[Floats, Floats]:
        _, quotient, bellman, loops, free = self._collapse(reward)
        choice, values = dp_result.rule.pairs, dp_result.values
        if not self.admits(dp_result.rule) or (quotient is not None and not quotient.represents(choice, values)):
            return np.full(len(values), np.inf), np.full(len(values), np.inf)
        with self._lifting_loops(reward):
            error_bound = np.zeros(len(reward)) if self._error_bound is None else self._error_bound
            if quotient is not None:
                reward, error_bound = reward[quotient.pairs], error_bound[quotient.pairs]
                choice, values = quotient.project(choice), values[quotient.states]
            above, below = enclose(bellman, reward, choice, values, goal, loops, error_bound)
        if (choice[bellman.dynamics.pair_state[free]] != free).any():
            below = np.full(len(below), np.inf)
        if quotient is not None:
            above, below = above[quotient.image], below[quotient.image]
        error = self._potential_error[self._states]
        return above + error, below + error

    def magnitudes(self, values: Floats) -> Floats:
        return np.abs(values + self._potential[self._states])

    def admits(self, rule: DecisionRule) -> bool:
        return not (self._looping.any() and trapped(self.bellman.graph, rule.pairs).any())

    def guess(self, rule: DecisionRule | None, values: Floats | None, reward: Floats) -> DPResult | None:
        if values is None or not np.isfinite(values := (values - self._potential)[self._states]).all():
            return None
        return DPResult(DecisionRule(self.bellman.improver(reward)(values, None).choice), values)

    def lift(self, rule: DecisionRule) -> DecisionRule:
        if self.dynamics is self.product.dynamics:
            return rule
        dynamics = self.product.dynamics
        pairs, owners = self._pairs[rule.pairs], self._states[rule.states]
        # Where the rule may rest, it stays for good. If it may also leave, that is another policy, and fails its proof.
        replaced = np.isin(self._rests, self._rests[owners[pairs == dynamics.n_pairs]])
        choice = self._elsewhere.copy()
        staying = np.flatnonzero(self._resting & replaced[dynamics.pair_state])[::-1]
        choice[dynamics.pair_state[staying]] = staying
        own = ~replaced[owners]
        choice[owners[own]] = pairs[own]
        if rule.weights is None:
            return DecisionRule(choice)
        weights = np.zeros(dynamics.n_pairs)
        weights[choice], weights[pairs[own]] = 1.0, rule.weights[own]
        return DecisionRule.proportional(np.arange(len(weights)), weights, dynamics.pair_state)

    def unfold(self, values: Floats, weights: Sequence[float] | Floats = (1.0,)) -> Floats:
        unfolded: Floats = self._outside.copy()
        unfolded[self._states] = values
        return unfolded + float(weights[0]) * self._potential

    def unfold_flow(self, flow: Floats) -> Floats:
        n_pairs = self.product.dynamics.n_pairs
        return add_up(self._pairs, flow, n_pairs + 1)[:n_pairs]

    def name(self, states: Ints) -> str:
        return self.product.name(self._states[states])

    @cached_property
    def _elsewhere(self) -> Ints:
        """What to play outside the process: toward an endless gain if there is one, or else toward an end."""
        graph = self._graph
        choice = graph.dynamics.offsets[:-1].copy()
        if len(self._states) < len(choice):
            goals = graph.terminating | self._resting
            safe = graph.surely(goals) if self._until is None else self._reaching_label()
            choice = np.maximum(choice, graph.approach(goals & safe, safe))
            if self.ban is not None:
                keeping = graph.approach(goals & self._keeping, self._keeping)
                choice = np.where(keeping >= 0, keeping, choice)
            if self._rich.any() and self._until is None:
                rich = graph.approach(self._rich, self._safe)
                choice = np.where(rich >= 0, rich, choice)
        return choice

    def _collapse(self, reward: Floats) -> _Collapsed:
        """The process with this reward's zero loops collapsed, and whether other loops may remain."""
        highest = reward if self._error_bound is None else reward + self._error_bound
        costs_only = bool(highest.max() <= 0)
        zeros = (reward == 0) & (highest == 0) & (self._looping | costs_only)
        key = costs_only, zeros.tobytes()
        if self._collapsed is None or self._collapsed.key != key:
            bellman, quotient, inside = self.bellman, None, zeros & self._looping
            if inside.any():
                classes, inside = bellman.graph.end_components(inside)
            if inside.any():
                quotient = Quotient(bellman.graph, classes, inside)
                bellman, zeros = bellman_for(quotient.dynamics, 1.0), zeros[quotient.pairs]
            graph, free = bellman.graph, np.zeros(0, int)
            if costs_only and (zeros & ~graph.terminating).any():
                sure = graph.surely(graph.terminating, zeros)
                free = graph.approach(sure & graph.terminating, sure)
                free = free[free >= 0]
                if (cut := bellman.dynamics.ending_at(graph.pair_mask(free))) is not bellman.dynamics:
                    bellman = bellman_for(cut, 1.0, bellman.solver_state)
            self._collapsed = _Collapsed(key, quotient, bellman, bool((self._looping & ~inside).any()), free)
        return self._collapsed

    def _staying(self, choice: Ints) -> Ints:
        """The choice, with the states around each rest that it takes moving only as they will once it rests."""
        resting = self._pairs[choice] == self.product.dynamics.n_pairs
        if len(self.rows) == 1 or not resting.any():
            return choice
        graph = self.bellman.graph
        inner = graph.approach(graph.pair_mask(choice[resting]), np.append(self._resting, False)[self._pairs])
        return np.where(inner >= 0, inner, choice)

    @contextmanager
    def _lifting_loops(self, reward: Floats) -> Iterator[None]:
        """Restates a loop of the collapsed process as one of this. Without limits, it is one too faint to classify."""
        try:
            yield
        except UnboundedRay as loop:
            quotient = self._collapse(reward).quotient
            pairs = loop.pairs if quotient is None else quotient.pairs[loop.pairs]
            if len(self.rows) == 1:
                raise _too_faint(self.name(self.pair_state[pairs])) from None
            if quotient is not None:
                raise_best_loop(
                    self.bellman.graph, self.bellman.graph.pair_mask(pairs).astype(float), quotient.lift(loop.choice)
                )
            raise

    def _name(self, states: Mask) -> str:
        return self.product.name(np.flatnonzero(states))


def _too_faint(states: str) -> UnsupportedError:
    return UnsupportedError(
        f"Looping through {states} gains or loses too little for float64 to tell which, so the total cannot be "
        f"proven. {_INSTEAD}"
    )
