"""The Lagrangian relaxation over a finite horizon, priced by backward induction.

Periods that are alike make many decisions tie, in two ways. If they give many different totals, some policy is close to
the bound but hard to find, and local search finds it. If they give few, the same totals are reached along a great many
paths, and those nodes are merged.
"""

from collections.abc import Iterator
from hashlib import blake2b
from math import inf
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.backends.jit import Kernel, interpreting_pays
from lpmdp.backends.views import fixed, rows_of
from lpmdp.formulations.horizon_lp import HorizonLP
from lpmdp.integer import induction_kernels
from lpmdp.integer.branch_and_bound import Node
from lpmdp.integer.incumbent import Incumbent
from lpmdp.integer.lagrangian_relaxation import Bracket, LagrangianRelaxation, Priced
from lpmdp.model.periods import distinct, in_period

_INTERPRETED_ENTRIES = 5000  # transitions in all periods: with fewer, a search may end sooner than numba would load
_KEY_BITS = 44  # numbers that agree in this many bits count as equal, which is well within the tolerance of a limit
_MOST_KEYS = 2**21  # of the nodes that are remembered, at about 100 bytes each
_LEAST_PENALTY = 0.01  # of the price, for missing the limit. A low one keeps a descent among the decisions that tie


class HorizonRelaxation(LagrangianRelaxation):
    """A column's ``details`` are the three rows of values from `induction_kernels.backward`."""

    def __init__(self, lp: HorizonLP, incumbent: Incumbent):
        super().__init__(lp, incumbent)
        dynamics, discount = lp.reduction.dynamics, lp.reduction.rewards.bellman.discount
        numbers = {own: number for number, own in enumerate(distinct(dynamics))}
        order = np.array([numbers[in_period(dynamics, t)] for t in range(lp.periods)])
        self._moves = [(discount * own.matrix, np.flatnonzero(order == number)) for own, number in numbers.items()]
        rows = rows_of(sp.vstack([matrix for matrix, _ in self._moves], format="csr"))
        self._model = fixed(dynamics.offsets.astype(int)), fixed(order * dynamics.n_pairs), *rows
        self._start = fixed(lp.start[: dynamics.n_states])
        self._is_small = sum(matrix.nnz * len(periods) for matrix, periods in self._moves) <= _INTERPRETED_ENTRIES
        self._keys: set[bytes] = set()
        self._descents: Iterator[None] | None = None

    def solve(self, node: Node) -> tuple[Node, int] | None:
        incumbent, allowed = self.incumbent, node.allowed.copy()
        if (bracket := self.bracket(node)) is None:
            return None
        best, under, over = bracket

        sure_visits, gap = np.zeros(len(best.choice)), best.bound - incumbent.cutoff
        arguments = self.rewards, allowed, self._start, best.price, best.details[0], self.rounding, sure_visits, gap
        least_loss, first_free, *totals = self._run(induction_kernels.fix, *arguments)
        if least_loss < inf:
            incumbent.prunes(min(best.bound - least_loss, incumbent.cutoff))
        if first_free < 0:
            incumbent.offer(best.choice)
            return None
        if self._is_repeat(allowed, first_free, sure_visits, totals):
            return None

        # By the performance difference lemma, these parts add up to the difference between the two uses.
        visits, advantages = self._follow(under.choice, over.details[2])
        differs = (under.choice != over.choice) & allowed[under.choice] & allowed[over.choice]
        parts = visits * np.abs(advantages) * differs
        point = int(parts.argmax())
        if parts[point] == 0 or 2 * sure_visits[first_free] >= visits[point]:  # nodes merge only if fixed in order
            point = first_free
        self._descents = self._descents or self._descend(bracket)
        next(self._descents)
        return Node(allowed, min(node.bound, best.bound), best.price), self.decision(bracket, point, allowed)

    def best_policy(self, allowed: Mask, weight: float, price: float) -> Priced:
        choice = self.incumbent.preferred.copy()
        values = np.zeros((3, len(choice) + len(self._start)))
        self._run(induction_kernels.backward, self.rewards, allowed, weight, price, self.rounding, choice, values)
        first = values[:, : len(self._start)]
        most, objective, use = (first @ self._start).tolist()
        most += self.rounding * len(self._start) * float(np.abs(first[0]) @ self._start)
        return Priced(choice, most, objective, use, values)

    def _follow(self, choice: Ints, uses: Floats) -> tuple[Floats, Floats]:
        """The visits of a choice, and the advantage in use of each of its decisions under these values."""
        visits, advantages = np.zeros(len(uses)), np.zeros(len(choice))
        visits[: len(self._start)] = self._start
        self._run(induction_kernels.forward, self.rewards[1], choice, uses, visits, advantages)
        return visits[: len(choice)], advantages

    def _is_repeat(self, allowed: Mask, first_free: int, visits: Floats, totals: list[float]) -> bool:
        """Whether another node reaches the first period that is not fixed in the same way, and allows the same after.

        The same way is with the same distribution and the same totals so far. Only one of the two need be searched.
        """
        n = len(self._start)
        begin = first_free - first_free % n
        mantissas, exponents = np.frexp(np.append(visits[begin : begin + n], totals))
        numbers = np.append(np.ldexp(np.rint(np.ldexp(mantissas, _KEY_BITS)), exponents - _KEY_BITS), begin)
        rest = np.packbits(allowed[self.decisions.firsts[begin] :])
        key = blake2b(numbers.tobytes() + rest.tobytes(), digest_size=16).digest()
        repeated = key in self._keys
        if len(self._keys) < _MOST_KEYS:
            self._keys.add(key)
        return repeated

    def _descend(self, root: Bracket) -> Iterator[None]:
        """Multistart local search, which yields at each step so that it shares the time with the branching.

        Each start is a random blend of the policies on both sides of the limit. Each step makes the one swap that most
        improves the priced reward, less a penalty for missing the limit. Over a horizon, its effect is known exactly.
        """
        random, point, n = np.random.default_rng(0), self.decisions.point, len(self._start)
        price = root.best.price
        while True:
            choice = np.where(
                random.random(len(root.over.choice)) < random.random(), root.under.choice, root.over.choice
            )
            penalty, last = _LEAST_PENALTY ** random.random(), -inf
            while True:
                yield
                own = self.column(np.bincount(choice, minlength=len(point)) > 0, 1.0, price)
                values = own.details[1:]
                later = self._expect(values[:, n:].reshape(2, -1, n))
                gains, uses = (self.rewards + later - values[:, point]) * self._follow(choice, values[1])[0][point]
                charges = price * (own.excess + uses)
                # Aim inside the limit, by an amount that costs a third of what the tolerance allows.
                margin = self.incumbent.allowance / 3
                merits = own.objective + gains - charges - penalty * np.abs(charges + margin)
                swap = merits.argmax()
                if not merits[swap] > last + self.rounding * abs(own.bound):
                    break
                choice[point[swap]], last = swap, merits[swap]

    def _expect(self, following: Floats) -> Floats:
        """Each decision's discounted mean of the next period's values, for the objective and for the use."""
        means = np.empty((*following.shape[:2], self._moves[0][0].shape[0]))
        for matrix, periods in self._moves:
            product = matrix @ following[:, periods].reshape(-1, matrix.shape[1]).T
            means[:, periods] = product.T.reshape(2, len(periods), matrix.shape[0])
        return means.reshape(2, -1)

    def _run(self, kernel: Kernel, *arguments: Any) -> Any:
        return (kernel.interpret if self._is_small and interpreting_pays() else kernel)(self._model, *arguments)
