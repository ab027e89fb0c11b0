"""The total criterion's process: the part of a model in which a policy can be sure to end.

The graph decides first where totals are infinite. Staying for ever where nothing is earned becomes a pair that ends
the episode. What is left is a shortest-path problem, once loops of zero reward are collapsed.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.criteria.bans import Ban
from lpmdp.criteria.base import Plan
from lpmdp.criteria.loops import Loops, TooFaint, classify, tempting
from lpmdp.criteria.stationary import Stationary, outflow
from lpmdp.dp.bounds import enclose
from lpmdp.dp.iteration import iterate
from lpmdp.dp.lingering import hastened
from lpmdp.dp.proper import Loop, raise_best_loop, trapped
from lpmdp.dp.search import Search
from lpmdp.engine.bellman import Engine
from lpmdp.engine.compiled import engine_for
from lpmdp.engine.experience import Experience
from lpmdp.engine.graph import Graph
from lpmdp.errors import InfeasibleError, UnboundedError, UnsupportedError
from lpmdp.policy.rule import Rule
from lpmdp.question import Row
from lpmdp.tolerances import EPSILON
from lpmdp.transforms.quotient import Quotient
from lpmdp.transforms.space import Space

_INSTEAD = "Average(), Discounted(...) and Horizon(periods) are always defined."


class _Collapsed(NamedTuple):
    key: tuple[bool, bytes]
    quotient: Quotient | None
    engine: Engine
    loops: bool
    free: Ints
    """If nothing is ever gained: a pair for each state that can end at no cost, however long that may take."""


class Ending(Stationary):
    def __init__(self, space: Space, rows: Sequence[Row], start: Floats, ban: Ban | None, until: str | None):
        super().__init__(space, rows, start, ban)
        self._graph = graph = Graph(space.dynamics)
        self._until, self._starts = until, space.entering(start) > 0
        owner = space.dynamics.owner
        table = [space.gains(row.quantity) for row in rows]

        allowed = np.ones(len(owner), bool) if until is None else self._reaching_label()
        lasting = np.ones(len(owner), bool) if ban is None else ~ban.not_for_ever
        if ban is not None:
            self._keeping = graph.surely(graph.leaking | (lasting & (until is None)), allowed & ~ban.never)
            allowed, self.unsafe = self._keeping.copy(), ~graph.owning(self._keeping)
            ban.require(self.unsafe, self._starts)
        if len(rows) > 1:  # a loop that cannot be entered must not count against the limits
            allowed &= graph.reachable(self._starts, allowed)[owner]
        classes, inside = graph.end_components(allowed)
        self._resting = np.zeros_like(inside)
        self._rests = np.full(len(self._starts), -1)
        if until is None:
            idle = inside & lasting & ~np.any(table, axis=0)
            self._rests, self._resting = (classes, inside) if (idle == inside).all() else graph.end_components(idle)
        self._outside, self._potential = np.full(len(self._starts), np.nan), np.zeros(len(self._starts))
        self._rich = np.zeros_like(inside)
        self._potential_error = np.zeros(len(self._starts))
        self._doubt: Floats | None = None  # the error of each reward, once a potential has changed them
        if (inside & ~self._resting).any():
            if len(rows) == 1:
                allowed = self._finite(allowed, inside, table)
            else:
                allowed = self._sure(allowed, inside & lasting, table)
        elif len(rows) == 1:
            self._outside[:] = -np.inf
        self._restrict(allowed, inside, table, space.entering(start))
        self._collapsed: _Collapsed | None = None
        self.may_need_mixture = until is None
        self.circling, self.resting = inside, self._resting

    def _reaching_label(self) -> Mask:
        """The pairs that keep it possible to reach the label surely."""
        graph = self._graph
        allowed = ~self.space.ending_elsewhere
        if not allowed.all() or graph.end_components()[1].any():
            allowed = graph.surely(graph.leaking, allowed)
        if (lost := self._starts & ~graph.owning(allowed)).any():
            raise InfeasibleError(
                f"No policy is sure to reach {self._until!r} from {self._name(lost)}. Use Total() with "
                f"maximize=probability({self._until!r}) to see how near one comes, or start elsewhere."
            )
        return allowed

    def _finite(self, allowed: Mask, inside: Mask, table: list[Floats]) -> Mask:
        """Without limits: the pairs of the states with a finite optimum. It notes the others' values."""
        graph, owner = self._graph, self._graph.dynamics.owner
        try:
            loops = classify(graph, inside, table[0])
        except TooFaint as faint:
            raise _too_faint(self.space.name(faint.states)) from None
        self._rich, balanced = loops.rich, loops.balanced
        safe = allowed if self._until else graph.surely(graph.leaking | self._resting | self._rich | balanced, allowed)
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
        return safe & ~(infinite | undefined)[owner]

    def _shaped(self, reward: Floats, loops: Loops) -> Floats:
        """``r + P h - h`` for the potential ``h``, which is 0 on the loops that cancel. It notes the errors."""
        dynamics, error = self._graph.dynamics, loops.potential_error
        shaped, rounding = engine_for(dynamics, 1.0).advantages(reward, loops.potential)
        # The potential's error at a state counts only as often as the state is entered or left.
        doubt = abs(outflow(dynamics, 1.0)).T @ error + rounding
        self._potential, self._potential_error = loops.potential, error + EPSILON * np.abs(loops.potential)
        members = self._graph.owning(loops.balanced)
        touching = members[dynamics.owner] | (dynamics.matrix @ members.astype(float) > 0)
        self._doubt = np.where(loops.balanced | ~touching, 0.0, doubt)
        self.constants[0] += (self.space.entering(self._model_start) * loops.potential).sum()
        return np.where(loops.balanced, 0.0, shaped)

    def _sure(self, allowed: Mask, inside: Mask, table: list[Floats]) -> Mask:
        """With limits: the pairs of the policies whose totals are all finite, if no other policy can compete."""
        if self._until:
            return allowed
        graph = self._graph
        safe = graph.surely(graph.leaking | self._resting, allowed)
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
        return safe & graph.reachable(self._starts, safe)[graph.dynamics.owner]

    def _require_start(self, safe: Mask, inside: Mask) -> None:
        if (self._starts & ~self._graph.owning(safe)).any():
            raise UnboundedError(
                f"The total is infinitely bad: every policy may be caught for ever in a loop that costs, through "
                f"{self._name(self._traps(safe, inside))}. Make those states terminal, or start elsewhere. {_INSTEAD}"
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
        pairs = np.flatnonzero(allowed & ~(self._resting & alone[dynamics.owner]))
        places = pairs.searchsorted(dynamics.offsets[members[firsts]])
        order = np.argsort(members[firsts])
        owners = np.insert(dynamics.owner[pairs], places[order], members[firsts][order])
        self._pairs = pairs = np.insert(pairs, places[order], dynamics.n_pairs)
        if kept.all() and not len(members) and len(pairs) == dynamics.n_pairs:
            self.dynamics, self.table, self._looping = dynamics, table, inside
        else:
            self.dynamics = dynamics.select(pairs, image[owners], None if kept.all() else image)
            self.table = [np.append(row, 0.0)[pairs] for row in table]
            self._looping = np.append(inside, False)[pairs]
        self.start = start[self._states]
        if self._doubt is not None:
            self._doubt = np.append(self._doubt, 0.0)[pairs]
        self.engine = engine_for(self.dynamics, 1.0, Experience(graph) if kept.all() else None)

    def optimise(self, reward: Floats, search: Search, guess: Plan | None = None) -> Plan:
        _, quotient, engine, loops, free = self._collapse(reward)
        start, values, choice = self.start, None, None
        if guess is not None:
            values, choice = guess.values, guess.rule.pairs
        if quotient is not None:
            start = quotient.gather(start)
            search = search if search.weights is None else replace(search, weights=quotient.gather(search.weights))
            if values is not None and choice is not None:
                values, choice = values[quotient.states], quotient.project(choice)
        if loops and (choice is None or trapped(engine.graph, choice).any()):
            values, choice = None, engine.graph.approach(engine.graph.leaking)
        with self._lifting_loops(reward):
            own = reward if quotient is None else reward[quotient.pairs]
            choice, values = iterate(engine, own, search, start, values, choice, loops)
            choice[engine.dynamics.owner[free]], values[engine.dynamics.owner[free]] = free, 0
            choice, values = hastened(engine, own, choice, values, loops)
        if quotient is not None:
            choice, values = self._staying(quotient.lift(choice)), values[quotient.image]
        return Plan(Rule(choice), values)

    def enclose(self, reward: Floats, plan: Plan, goal: float) -> tuple[Floats, Floats]:
        _, quotient, engine, loops, free = self._collapse(reward)
        choice, values = plan.rule.pairs, plan.values
        if not self.admits(plan.rule) or (quotient is not None and not quotient.represents(choice, values)):
            return np.full(len(values), np.inf), np.full(len(values), np.inf)
        with self._lifting_loops(reward):
            doubt = np.zeros(len(reward)) if self._doubt is None else self._doubt
            if quotient is not None:
                reward, doubt = reward[quotient.pairs], doubt[quotient.pairs]
                choice, values = quotient.project(choice), values[quotient.states]
            above, below = enclose(engine, reward, choice, values, goal, loops, doubt)
        if (choice[engine.dynamics.owner[free]] != free).any():
            below = np.full(len(below), np.inf)
        if quotient is not None:
            above, below = above[quotient.image], below[quotient.image]
        error = self._potential_error[self._states]
        return above + error, below + error

    def magnitudes(self, values: Floats) -> Floats:
        return np.abs(values + self._potential[self._states])

    def admits(self, rule: Rule) -> bool:
        return not (self._looping.any() and trapped(self.engine.graph, rule.pairs).any())

    def guess(self, rule: Rule | None, values: Floats | None, reward: Floats) -> Plan | None:
        if values is None or not np.isfinite(values := (values - self._potential)[self._states]).all():
            return None
        return Plan(Rule(self.engine.improver(reward)(values, None).choice), values)

    def lift(self, rule: Rule) -> Rule:
        if self.dynamics is self.space.dynamics:
            return rule
        dynamics = self.space.dynamics
        pairs, owners = self._pairs[rule.pairs], self._states[rule.states]
        # Where the rule may rest, it stays for good. If it may also leave, that is another policy, and fails its proof.
        replaced = np.isin(self._rests, self._rests[owners[pairs == dynamics.n_pairs]])
        choice = self._elsewhere.copy()
        staying = np.flatnonzero(self._resting & replaced[dynamics.owner])[::-1]
        choice[dynamics.owner[staying]] = staying
        own = ~replaced[owners]
        choice[owners[own]] = pairs[own]
        if rule.weights is None:
            return Rule(choice)
        weights = np.zeros(dynamics.n_pairs)
        weights[choice], weights[pairs[own]] = 1.0, rule.weights[own]
        return Rule.proportional(np.arange(len(weights)), weights, dynamics.owner)

    def unfold(self, values: Floats, weights: Sequence[float] | Floats = (1.0,)) -> Floats:
        unfolded: Floats = self._outside.copy()
        unfolded[self._states] = values
        return unfolded + self._potential

    def unfold_flow(self, flow: Floats) -> Floats:
        n_pairs = self.space.dynamics.n_pairs
        return add_up(self._pairs, flow, n_pairs + 1)[:n_pairs]

    def name(self, states: Ints) -> str:
        return self.space.name(self._states[states])

    @cached_property
    def _elsewhere(self) -> Ints:
        """What to play outside the process: toward an endless gain if there is one, or else toward an end."""
        graph = self._graph
        choice = graph.dynamics.offsets[:-1].copy()
        if len(self._states) < len(choice):
            goals = graph.leaking | self._resting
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
        highest = reward if self._doubt is None else reward + self._doubt
        costs_only = bool(highest.max() <= 0)
        zeros = (reward == 0) & (highest == 0) & (self._looping | costs_only)
        key = costs_only, zeros.tobytes()
        if self._collapsed is None or self._collapsed.key != key:
            engine, quotient, inside = self.engine, None, zeros & self._looping
            if inside.any():
                classes, inside = engine.graph.end_components(inside)
            if inside.any():
                quotient = Quotient(engine.graph, classes, inside)
                engine, zeros = engine_for(quotient.dynamics, 1.0), zeros[quotient.pairs]
            graph, free = engine.graph, np.zeros(0, int)
            if costs_only and (zeros & ~graph.leaking).any():
                sure = graph.surely(graph.leaking, zeros)
                free = graph.approach(sure & graph.leaking, sure)
                free = free[free >= 0]
                if (cut := engine.dynamics.ending_at(graph.pair_mask(free))) is not engine.dynamics:
                    engine = engine_for(cut, 1.0, engine.experience)
            self._collapsed = _Collapsed(key, quotient, engine, bool((self._looping & ~inside).any()), free)
        return self._collapsed

    def _staying(self, choice: Ints) -> Ints:
        """The choice, with the states around each rest that it takes moving only as they will once it rests."""
        resting = self._pairs[choice] == self.space.dynamics.n_pairs
        if len(self.rows) == 1 or not resting.any():
            return choice
        graph = self.engine.graph
        inner = graph.approach(graph.pair_mask(choice[resting]), np.append(self._resting, False)[self._pairs])
        return np.where(inner >= 0, inner, choice)

    @contextmanager
    def _lifting_loops(self, reward: Floats) -> Iterator[None]:
        """Restates a loop of the collapsed process as one of this. Without limits, it is one too faint to classify."""
        try:
            yield
        except Loop as loop:
            quotient = self._collapse(reward).quotient
            pairs = loop.pairs if quotient is None else quotient.pairs[loop.pairs]
            if len(self.rows) == 1:
                raise _too_faint(self.name(self.owner[pairs])) from None
            if quotient is not None:
                raise_best_loop(
                    self.engine.graph, self.engine.graph.pair_mask(pairs).astype(float), quotient.lift(loop.choice)
                )
            raise

    def _name(self, states: Mask) -> str:
        return self.space.name(np.flatnonzero(states))


def _too_faint(states: str) -> UnsupportedError:
    return UnsupportedError(
        f"Looping through {states} gains or loses too little for float64 to tell which, so the total cannot be "
        f"proven. {_INSTEAD}"
    )
