"""A column of the Dantzig-Wolfe master: a vertex or an extreme ray of the set of flows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.dp.proper import UnboundedRay
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.policy.rule import DecisionRule


@dataclass(eq=False)
class Column:
    """A deterministic policy's flow, or an extreme ray: a circulation that can carry any amount of flow.

    Attributes
    ----------
    pair_deltas
        The pairs that it plays, delta-encoded in the smallest integer type that fits.
    totals, sizes
        What it adds to each row, and the size of the terms in that sum.
    ray
        For an extreme ray, the flow through each of its pairs. ``None`` for a policy.
    visits
        A policy's flow through each state, unless it has been dropped to save memory.
    """

    pair_deltas: Ints
    totals: Floats
    sizes: Floats
    ray: Floats | None = None
    visits: Floats | None = None

    @classmethod
    def of(cls, lp: OccupancyLP, pairs: Ints, flow: Floats) -> Self:
        pair_deltas = np.diff(pairs, prepend=0)
        return cls(pair_deltas.astype(np.min_scalar_type(pair_deltas.max())), *lp.totals(pairs, flow))

    @classmethod
    def of_ray(cls, lp: OccupancyLP, ray: UnboundedRay) -> Self:
        column = cls.of(lp, ray.pairs, ray.shares)
        column.ray = ray.shares
        return column

    @property
    def rule(self) -> DecisionRule:
        return DecisionRule(np.cumsum(self.pair_deltas, dtype=np.intp))

    @property
    def key(self) -> tuple[bool, bytes]:
        """All that the master sees of the column. Columns with the same key are duplicates, on every MPI rank alike."""
        return self.ray is None, self.totals.tobytes()
