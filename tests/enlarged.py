"""Large models with known answers: a small case, copied, padded and shuffled."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

import lpmdp


@dataclass
class Enlarged:
    """Each transition leads to the same state as in the case, in some nearby copy, so every value stays the same.

    Further states, which nothing enters, lead into the copies. If ``regular``, a transition moves equally far in
    every copy, so that a policy's closed classes are whole copies of the case's.
    """

    case: object
    size: int
    seed: int
    regular: bool = False

    @cached_property
    def layout(self):
        case, rng = self.case, np.random.default_rng(self.seed)
        padding = int(self.size * rng.choice([0, 0, 0.5]))
        copies = -(-(self.size - padding) // case.n)
        n = copies * case.n + padding
        place = rng.permutation(n) if rng.random() < 0.5 else np.arange(n)
        return copies, padding, place, int(rng.choice([1, 1, 30, copies]))

    @property
    def places(self):
        """The state of the large model for each copy and state of the case."""
        copies, _, place, _ = self.layout
        return place[: copies * self.case.n].reshape(copies, -1)

    @cached_property
    def mdp(self):
        case, small, rng = self.case, self.case.mdp, np.random.default_rng(self.seed + 1)
        copies, padding, place, reach = self.layout
        copy, n, pairs = np.arange(copies)[:, None], len(place), copies * small.n_pairs
        start = np.zeros(n)
        start[self.places[0]] = case.start

        def matrix(period):
            entries = small.at(period).transitions.tocoo()
            shifts = rng.integers(-reach, reach + 1, (1 if self.regular else copies, entries.nnz))
            rows = np.append(copy * small.n_pairs + entries.row, pairs + np.arange(padding))
            targets = np.append(
                self.places[(copy + shifts) % copies, entries.col], rng.choice(self.places.ravel(), padding)
            )
            chances = np.append(np.tile(entries.data, copies), np.ones(padding))
            return sp.csr_array((chances, (rows, targets)), (pairs + padding, n))

        def tiled(states):
            return self.places[:, sorted(states)].ravel().tolist()

        return lpmdp.MDP.from_pairs(
            lpmdp.by_period(map(matrix, range(small.periods))) if small.periods else matrix(0),
            np.append(self.places[:, small.pair_state], place[n - padding :]),
            np.append(np.tile(small.pair_action, copies), np.zeros(padding, int)),
            metrics={name: np.append(np.tile(v, copies), np.zeros(padding)) for name, v in small.metrics.items()},
            labels={"goal": tiled(case.goal), "event": tiled(case.event)},
            terminal=tiled(np.flatnonzero(small.terminal)),
            start=start,
        )

    def spread(self, table):
        """A policy of the case, as ``(..., S, A)`` probabilities, played in every copy."""
        large = np.zeros((*table.shape[:-2], self.mdp.n_states, table.shape[-1]))
        large[..., 0] = 1
        large[..., self.places, :] = table[..., None, :, :]
        return large

    def gathered(self, occupancy):
        """An occupancy of the large model, summed over the copies."""
        return occupancy[..., self.places, :].astype(np.longdouble).sum(axis=-3).astype(float)
