"""The rows of a question as rewards, and their weighted sum ``sum_k weight_k * r_k``, which is the Lagrangian reward.

The sum is rounded up, so an upper bound on its optimum also holds for the exact sum.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.criteria import Horizon
from lpmdp.dp.backward_induction import PeriodOperators, Schedule
from lpmdp.model.periods import row_of
from lpmdp.quantities import Quantity
from lpmdp.question import Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.tolerances import EPSILON

_BLOCK = 2**15  # entries: the temporary arrays of a block stay in the cache


def combine(arrays: Sequence[Floats], weights: Sequence[float] | Floats) -> Floats:
    """A weighted sum that is no smaller than the exact one. A single term is only scaled."""
    terms = [(array, weight) for array, weight in zip(arrays, weights) if weight]
    if len(terms) <= 1:
        array, weight = terms[0] if terms else (arrays[0], 0.0)
        return array if weight == 1 else weight * array
    total = np.zeros(len(arrays[0]))
    for first in range(0, len(total), _BLOCK):
        block = slice(first, first + _BLOCK)
        size = np.zeros_like(total[block])
        for array, weight in terms:
            part = weight * array[block]
            total[block] += part
            size += np.abs(part, out=part)
        size *= len(terms) * EPSILON
        total[block] += size
    return total


def terminal_values(horizon: Horizon, product: ProductMDP, quantity: Quantity) -> Floats:
    """What each state adds to the quantity after the last decision, before any discount."""
    final = np.zeros(product.mdp.n_states)
    for name, values in (horizon.terminal_values or {}).items():
        if name in quantity.metrics:
            final += quantity.metrics[name] * product.mdp.state_values(values, f"the terminal values of {name!r}")
    return product.tiled(final)


class PeriodRewards:
    """The rows over a finite horizon: a few arrays over the product's pairs, with a factor for each period.

    Attributes
    ----------
    bellman
        Each period's operator. Unless all the rows have the horizon's one discount, it has none.
    discounts
        Each period's factor for the occupancy, where ``bellman`` has left it out, and otherwise 1.
    """

    def __init__(self, product: ProductMDP, rows: Sequence[Row], horizon: Horizon):
        self.periods = periods = horizon.periods
        undiscounted = any(row.quantity.events or row.period is not None for row in rows)
        self.bellman = PeriodOperators(product.dynamics, 1.0 if undiscounted else horizon.common_discount, periods)

        def factors(discount: float) -> Floats:
            return (1.0 if discount == self.bellman.discount else discount) ** np.arange(periods + 1.0)

        self.discounts = factors(horizon.common_discount)[:-1]
        self.n_rows = len(rows)

        self._arrays: list[Floats] = []
        self._uses: list[tuple[int, int, slice, Floats | float]] = []  # a row, an array, its periods, its factors
        self._finals: dict[int, Floats] = {}
        for k, row in enumerate(rows):
            if row.period is not None:
                if row.period == 0:
                    self._arrays.append(product.metric_rewards(row.quantity))
                self._uses.append((k, len(self._arrays) - 1, slice(row.period, row.period + 1), 1.0))
                continue
            for discount, part in horizon.by_discount(row.quantity).items():
                self._arrays.append(product.metric_rewards(part, discount))
                self._uses.append((k, len(self._arrays) - 1, slice(None), factors(discount)[:-1]))
                if horizon.terminal_values and (final := terminal_values(horizon, product, part)).any():
                    self._finals[k] = self._finals.get(k, 0.0) + factors(discount)[-1] * final
            if row.quantity.events:
                self._arrays.append(product.event_rewards(row.quantity))
                self._uses.append((k, len(self._arrays) - 1, slice(None), 1.0))

    def schedule(self, weights: Sequence[float] | Floats) -> Schedule:
        """The weighted sum of the leading rows."""
        rows, places, terms = self._factors
        padded = np.append(weights, np.zeros(self.n_rows - len(weights)))
        factors = add_up(places, padded[rows] * terms, self.periods * len(self._arrays)).reshape(self.periods, -1)

        def at(t: int) -> Floats:
            return combine([row_of(array, t) for array in self._arrays], factors[t])

        if (factors == factors[0]).all() and all(array.ndim == 1 for array in self._arrays):
            same = at(0)
            return Schedule(self.periods, lambda t: same, self.final(weights), True)
        return Schedule(self.periods, at, self.final(weights))

    def final(self, weights: Sequence[float] | Floats) -> Floats:
        """The weighted sum of the leading rows' terminal values."""
        finals = [(final, weights[k]) for k, final in self._finals.items() if k < len(weights)]
        return combine(*zip(*finals)) if finals else np.zeros(self.bellman.dynamics.n_states)

    def in_period(self, t: int, pairs: Ints) -> Floats:
        """The rewards of these pairs in one period, with a column for each row."""
        rows, places, terms = self._factors
        count = len(self._arrays)
        own = slice(*places.searchsorted([t * count, (t + 1) * count]))
        factors = np.zeros((count, self.n_rows))
        factors[places[own] - t * count, rows[own]] = terms[own]
        rewards: Floats = np.array([row_of(array, t)[pairs] for array in self._arrays]).T @ factors
        return rewards

    def totals(self, pairs: Ints, flow: Floats) -> Floats:
        """This rank's part of each row's total, and below it of its terms' size, for pairs of all periods."""
        used = np.flatnonzero(flow)
        (periods, own), flow = np.divmod(pairs[used], self.bellman.dynamics.n_pairs), flow[used]
        firsts = np.flatnonzero(np.diff(periods, prepend=-1))
        sums = np.zeros((2, self.periods, len(self._arrays)))
        for j, array in enumerate(self._arrays if len(used) else ()):
            terms = (array[own] if array.ndim == 1 else array[periods, own]) * flow
            sums[:, periods[firsts], j] = np.add.reduceat(terms, firsts), np.add.reduceat(np.abs(terms), firsts)
        rows, places, factors = self._factors
        totals = np.array([add_up(rows, factors * part.ravel()[places], self.n_rows) for part in sums])
        last, expect = periods == self.periods - 1, self.bellman.last.expect
        for k, final in self._finals.items():
            totals[:, k] += [(expect(v)[own[last]] * flow[last]).sum() for v in (final, np.abs(final))]
        return totals

    @cached_property
    def _factors(self) -> tuple[Ints, Ints, Floats]:
        """A sparse matrix by period: a row, the place ``period * len(arrays) + array``, and that array's factor."""
        parts = [
            np.broadcast_arrays(k, np.arange(self.periods)[periods] * len(self._arrays) + array, factor)
            for k, array, periods, factor in self._uses
        ]
        rows, places, factors = map(np.concatenate, zip(*parts))
        order = np.argsort(places, kind="stable")
        return rows[order], places[order], factors[order]
