"""What a discounted policy is sure to earn.

Each round sends scouts out from the start and then backs up the beliefs that they met, last first, keeping each new
plan that is the best so far at its belief. Such plans only ever hand over to older ones, so from time to time the
leading plans are also rewired among themselves and evaluated. That is a step of policy iteration: it collects the
whole tail of a loop at once, and lets the older generations go.
"""

import numpy as np
from scipy import sparse

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.pomdp.envelope import best_vectors
from lpmdp.pomdp.plans import Plans, evaluated
from lpmdp.pomdp.process import Branches, Process, distinct_plans, fingerprints
from lpmdp.pomdp.upper import UpperBound, largest

GUIDED = 0.25  # the share of the scouts' steps that follow the upper bound's advice
RANDOM = 0.1  # the share that try any action
FEWEST_SCOUTS, PLANS_PER_SCOUT = 12, 25  # the search widens as the policy grows
WITNESSES = 6  # beliefs remembered for each vector, by which to judge which ones still lead
VISITORS = 0.25  # beliefs of the upper bound that join each step, for each scout
DEEPEST = 1.5  # in mean lifetimes, 1 / (1 - discount)
MOST_STEPS = 100  # of one walk; the upper bound's beliefs lead further
LEVELLING_STEPS, LEVELLING_WORK = 8, 1_000_000  # backups of all witnesses at once, where one takes less work than this
MOST_CELLS = 40_000_000  # of alpha vectors: about 1 GB at the peak


class LowerBound:
    """A graph of plans that only improves, and that is a valid answer at every moment.

    Attributes
    ----------
    leading
        The vectors that are best at some belief met so far. The rest of the graph is kept for their sake.
    """

    def __init__(self, process: Process, start: Sparse):
        self.process, self._start = process, start
        self._random, self._rounds = np.random.default_rng(0), 0
        repeated = np.arange(process.n_actions)
        worst = (process.rewards.min(axis=0) / (1 - process.discount))[:, None].repeat(process.n_states, axis=1)
        self.plans = Plans(worst, repeated, repeated[:, None].repeat(process.n_observations, axis=1))
        self._leaders: Ints = repeated
        self.leading, self._witnesses = worst, start
        self.value = float(worst.max())

    @property
    def full(self) -> bool:
        return self.plans.vectors.size + self.plans.successors.size > MOST_CELLS

    def policy(self) -> tuple[float, Plans]:
        """The value at the start, and the plans that it rests on."""
        heights = self.plans.vectors[:, self._start.indices] @ self._start.data
        return float(heights.max()), self.plans.following(heights.argmax(keepdims=True))[0]

    def begin(self, precision: float) -> None:
        """Evaluates the first plans, each of which repeats one action for ever."""
        self.plans = evaluated(self.process, self.plans, precision)
        self.leading = self.plans.vectors
        self.value = float((self._start @ self.leading.T).max())

    def explore(self, upper: UpperBound, precision: float) -> None:
        """One round, which keeps the plans that would gain more than ``precision`` if they were repeated for ever."""
        process, leaders, columns = self.process, self._leaders, np.ascontiguousarray(self.leading.T)
        new, witnesses, count = [], [self._witnesses], len(self.plans)
        for beliefs, branches in reversed(self._scout(upper, columns.T)):
            actions, successors, worth = process.best_plans(beliefs, branches, columns.T)
            better = np.flatnonzero(worth > best_vectors(beliefs, columns.T)[1] + precision * (1 - process.discount))
            if len(better):
                rows = better[distinct_plans(actions[better], successors[better])[0]]
                vectors = process.plan_values(actions[rows], successors[rows], columns.T)
                new.append(Plans(vectors, actions[rows], leaders[successors[rows]]))
                witnesses.append(beliefs[better])
                leaders, count = np.append(leaders, count + np.arange(len(rows))), count + len(rows)
                columns = np.concatenate([columns, vectors.T], axis=1, out=np.empty((len(columns), len(leaders))))
        self._keep(new, leaders, columns.T, sparse.vstack(witnesses, format="csr"))

    def rewire(self, precision: float) -> None:
        """Makes each leading plan hand over to leading plans, as suits the beliefs at which it leads."""
        process, witnesses, vectors = self.process, self._witnesses, self.leading
        if process.branch_sizes(witnesses).sum() * len(vectors) < LEVELLING_WORK:
            # Near a discount of 1 the newest plans lead everywhere just by being longer. This makes all of one length.
            branches = process.branch(witnesses)
            for _ in range(LEVELLING_STEPS):
                vectors = process.back_up(witnesses, branches, vectors)[0]
        leaders, leader = np.unique(best_vectors(witnesses, vectors)[0], return_inverse=True)
        centres = sparse.csr_array((1 / np.bincount(leader)[leader], (leader, np.arange(len(leader))))) @ witnesses
        actions, successors, _ = process.best_plans(centres, process.branch(centres), vectors[leaders])
        loops = evaluated(process, Plans(vectors[leaders], actions, successors).following(leader[-1:])[0], precision)
        new = Plans(loops.vectors, loops.actions, loops.successors + len(self.plans))
        leaders = np.append(len(self.plans) + np.arange(len(new)), self._leaders)
        self._keep([new], leaders, np.vstack([new.vectors, self.leading]), self._witnesses)

    def _keep(self, new: list[Plans], candidates: Ints, vectors: Floats, witnesses: Sparse) -> None:
        """Adds new plans. Of the ``candidates``, which have these ``vectors``, those stay that lead at a witness."""
        latest_first = np.unique(fingerprints(witnesses)[::-1], return_index=True)[1]
        recent = witnesses.shape[0] - 1 - np.sort(latest_first)[: WITNESSES * (len(vectors) + 30)]
        witnesses = sparse.vstack([witnesses[recent[::-1]], self._start], format="csr")
        best, heights = best_vectors(witnesses, vectors)
        best = np.unique(best)
        self.plans, self._leaders = self.plans.joined(new).following(candidates[best])
        self.leading, self._witnesses, self.value = np.asfortranarray(vectors[best]), witnesses, float(heights[-1])

    def _scout(self, upper: UpperBound, leading: Floats) -> list[tuple[Sparse, Branches]]:
        """The beliefs met at each step of some walks from the start, with their branches."""
        process, random, n_actions = self.process, self._random, self.process.n_actions
        self._rounds += 1
        n_steps = min(2 + 2 * self._rounds, 2 + int(DEEPEST / (1 - process.discount)), MOST_STEPS)
        n_scouts = FEWEST_SCOUTS + len(leading) // PLANS_PER_SCOUT
        visitors = self._visitors(upper, n_steps * int(VISITORS * n_scouts))
        scouts, steps = self._start, []
        for joining in np.array_split(np.arange(visitors.shape[0]), n_steps):
            beliefs = sparse.vstack([scouts, visitors[joining]], format="csr")
            branches = process.branch(beliefs)
            steps.append((beliefs, branches))
            rows = np.arange(beliefs.shape[0])
            odds = np.full((len(rows), n_actions), RANDOM / n_actions)
            odds[rows, (beliefs @ upper.q[: process.n_states]).argmax(axis=1)] += GUIDED
            odds[rows, self.plans.actions[self._leaders[best_vectors(beliefs, leading)[0]]]] += 1 - GUIDED - RANDOM
            weights = odds.ravel()[branches.source] * branches.chance
            scouts = branches.beliefs[np.unique(random.choice(len(weights), n_scouts, p=weights / weights.sum()))]
        return steps

    def _visitors(self, upper: UpperBound, count: int) -> Sparse:
        """Beliefs of the upper bound, drawn by their part in the gap. The later ones tend to lie deeper."""
        luck = self._random.exponential(size=len(upper.visits))
        rows = largest(upper.visits / luck, 4 * count)
        gap = upper.q[rows].max(axis=1) - best_vectors(upper.points[rows], self.leading)[1]
        return upper.points[rows[largest(gap * upper.visits[rows] / luck[rows], count)]]
