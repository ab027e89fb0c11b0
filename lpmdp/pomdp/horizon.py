"""The exact finite-horizon solver.

The beliefs reachable from the start are listed forwards, and the alpha vectors of the last periods are built backwards
by incremental pruning, until the two meet. Either can grow exponentially, and seldom both at once, so each side gets
as much work as the other has had.
"""

from collections.abc import Callable
from dataclasses import replace
from math import inf

import numpy as np
from scipy import sparse

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.lp.pruning import prune
from lpmdp.monitor import Monitor, OutOfTime, check
from lpmdp.pomdp.envelope import best_vectors
from lpmdp.pomdp.process import Bracket, Branches, Process, fingerprints, row_of_entries
from lpmdp.tolerances import NOISE

FREE_ENTRIES = 1_000_000  # a tree this small takes less time than loading HiGHS
ENTRIES_PER_PROGRAM = 100  # of the tree take as long as one pruning program, for each state and for 20 more
MOST_ENTRIES = 40_000_000  # of the tree, or of vectors to be pruned: about 2 GB at the peak
MOST_PERIODS = 10_000  # each takes a millisecond or so even after the time limit, since the policy must cover it
SEARCH_SHARE = 0.7  # of the time limit; the rest is for making a policy of what was found
SAMPLE = 50  # beliefs from each depth that guide the policy through periods that neither side reached


class TooMuchWork(Exception):
    """Pruning has outrun its budget, or memory."""


class Backwards:
    """The optimal value function with 1, 2, ... periods to go.

    Attributes
    ----------
    stages
        Each one's alpha vectors and their actions.
    loss
        The most by which pruning has lowered the latest one.
    """

    def __init__(self, process: Process, final: Floats, margin: float = 0.0):
        self._margin = margin
        self.process, self.final, self.loss, self.programs = process, final, 0.0, 0
        self.stages: list[tuple[Floats, Ints]] = []

    @property
    def vectors(self) -> Floats:
        return self.stages[-1][0] if self.stages else self.final[None]

    def extend(self, programs: float = inf) -> None:
        """Adds a period, by at most this many linear programs."""
        process, loss, limit = self.process, 0.0, self.programs + programs

        def spend() -> None:
            check()
            self.programs += 1
            if self.programs > limit:
                raise TooMuchWork

        sets = [self._for_action(action, spend) for action in range(process.n_actions)]
        vectors = np.vstack([vectors for vectors, _ in sets])
        actions = np.arange(process.n_actions).repeat([len(vectors) for vectors, _ in sets])
        if self.stages:
            kept, loss = self._pruned(vectors, spend)
            vectors, actions = vectors[kept], actions[kept]
        self.loss += loss + max(loss for _, loss in sets)  # first, so that it covers the stages whenever Ctrl-C comes
        self.stages.append((vectors, actions))

    def _for_action(self, action: int, spend: Callable[[], None]) -> tuple[Floats, float]:
        (moves, sensor), total = self.process.by_action[action], 0.0
        sums = self.process.rewards[None, :, action]
        if len(self.vectors) == 1:
            return sums + self.process.discount * (moves @ self.vectors[0]), 0.0
        for observation in np.unique(sensor.indices):
            check()
            parts = self.process.discount * (moves @ (sensor[:, [observation]].toarray() * self.vectors.T)).T
            kept, loss = self._pruned(parts, spend)
            if sums.size * len(kept) > MOST_ENTRIES:
                raise TooMuchWork
            single = len(sums) == 1 or len(kept) == 1  # then the sums are as pruned as their terms
            sums, total = (sums[:, None] + parts[kept]).reshape(-1, sums.shape[1]), total + loss
            if not single:
                kept, loss = self._pruned(sums, spend)
                sums, total = sums[kept], total + loss
        return sums, total

    def _pruned(self, vectors: Floats, spend: Callable[[], None]) -> tuple[Ints, float]:
        return prune(vectors, self._margin, spend)


class Forwards:
    """The distinct beliefs after 0, 1, ... periods, and for each depth its branches and where they land."""

    def __init__(self, process: Process, start: Sparse):
        self.process, self.start, self.entries = process, start, 0.0
        self.links: list[tuple[Branches, Ints]] = []

    @property
    def layers(self) -> list[Sparse]:
        return [self.start, *(branches.beliefs for branches, _ in self.links)]

    @property
    def front(self) -> Sparse:
        return self.links[-1][0].beliefs if self.links else self.start

    def extend(self) -> None:
        branches = self.process.branch(self.front)
        check()
        beliefs = branches.beliefs
        _, first, landing = np.unique(fingerprints(beliefs), return_index=True, return_inverse=True)
        # A shared hash is only a hint: beliefs are merged if they agree in every state to twelve digits.
        unlike = abs(beliefs - beliefs[first[landing]]) > 2e-12 * beliefs
        apart = np.unique(row_of_entries(unlike))
        landing[apart] = len(first) + np.arange(len(apart))
        self.links.append((replace(branches, beliefs=beliefs[np.append(first, apart)]), landing))
        self.entries += beliefs.nnz

    def action_values(self, leaves: Floats) -> list[Floats]:
        """The action values at each depth but the last, if the last beliefs are worth ``leaves``."""
        q = []
        for beliefs, (branches, landing) in reversed(list(zip(self.layers, self.links))):
            q.append(self.process.look_ahead(beliefs, branches, leaves[landing]))
            leaves = q[-1].max(axis=1)
        return q[::-1]

    def value(self, vectors: Floats) -> float:
        """What the start is worth, if these vectors follow the last depth."""
        leaves = best_vectors(self.front, vectors)[1]
        return float(self.action_values(leaves)[0].max() if self.links else leaves[0])

    def stages(self, vectors: Floats) -> list[tuple[Floats, Ints]]:
        """The alpha vectors of the best policy through the tree, for each depth but the last."""
        met, rows = [], np.zeros(1, dtype=np.intp)
        for beliefs, (branches, landing), q in zip(
            self.layers, self.links, self.action_values(best_vectors(self.front, vectors)[1])
        ):
            met.append(beliefs[rows])
            rows = np.unique(landing[np.isin(branches.source, rows * self.process.n_actions + q[rows].argmax(axis=1))])
        stages = []
        for beliefs in reversed(met):
            stages.append(self.process.back_up(beliefs, self.process.branch(beliefs), vectors))
            vectors = stages[-1][0]
        return stages[::-1]


def optimise(
    process: Process,
    start: Sparse,
    periods: int,
    final: Floats,
    allowed: float,
    time_limit: float,
    progress: bool | None,
) -> Bracket:
    """The optimum from ``start``, or bounds on it if time or memory runs out.

    ``final`` is earned after the end. Pruning, if it is needed, may open a gap of up to half of ``allowed``.
    """
    prunings = periods * (2 * process.n_observations + 1)
    clock, tree, tail = Monitor(), Forwards(process, start), Backwards(process, final, allowed / (2 * prunings))
    tail.extend()
    stopped_by = None
    try:
        with Monitor(SEARCH_SHARE * time_limit, progress):
            _meet(tree, tail, periods)
    except OutOfTime:
        stopped_by = "time limit"
    except TooMuchWork:
        stopped_by = "size"
    except KeyboardInterrupt:
        stopped_by, time_limit = "interrupt", 0

    # Periods that neither side reached: point-based backups from below, the fast informed bound from above.
    stages, below, above = list(tail.stages), tail.vectors, tail.vectors + tail.loss
    if missing := periods - len(tree.links) - len(stages):
        sample = sparse.vstack([layer[:: 1 + layer.shape[0] // SAMPLE] for layer in tree.layers[-8:]], format="csr")
        guides = [(beliefs, process.branch(beliefs)) for beliefs in (sample, start)]
        states = sparse.eye_array(process.n_states, format="csr")
        informed = process.branch(states)
        for _ in range(missing):
            stages.append(process.back_up(*guides[clock.seconds > time_limit], below))
            below, above = (
                stages[-1][0],
                process.look_ahead(states, informed, best_vectors(informed.beliefs, above)[1]).T,
            )
    stages = tree.stages(below) + stages[::-1]
    lower = float((start @ stages[0][0].T).max())
    upper = max(lower, tree.value(above))
    rounding = NOISE * (periods + 1) * max(abs(lower), abs(upper))
    return Bracket(stages, lower - rounding, upper + rounding, stopped_by)


def _meet(tree: Forwards, tail: Backwards, periods: int) -> None:
    price = ENTRIES_PER_PROGRAM * (tree.process.n_states + 20)
    refused = 0.0  # the last budget that was too small for the next period's pruning
    while len(tree.links) + len(tail.stages) < periods:
        check()
        entries = tree.entries + tree.process.branch_sizes(tree.front).sum()
        if entries > MOST_ENTRIES:
            tail.extend()
        elif entries > FREE_ENTRIES and (budget := entries / price - tail.programs) > 2 * refused:
            try:
                tail.extend(budget)
            except TooMuchWork:
                refused = budget
        else:
            tree.extend()
