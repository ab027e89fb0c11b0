"""What no discounted policy can beat.

Each action's optimal value is convex in the belief. So if every branch of a known belief is written as a mixture of
known beliefs, with weights ``w``, then

    Q(b, a) <= r(b, a) + discount * sum_z P(z | b, a) * max_a' sum_j w_j Q(b_j, a')

With only the states themselves known, that is the fast informed bound. Each round adds the branches through which
most of the gap flows, and finds better mixtures. The numbers start above the optimum and each step keeps them there.
"""

import numpy as np
from scipy import sparse

from lpmdp.arrays import Floats, Ints, Sparse, add_up
from lpmdp.model.draft import csr
from lpmdp.monitor import check
from lpmdp.pomdp.envelope import best_vectors
from lpmdp.pomdp.mixing import Mixer
from lpmdp.pomdp.process import Process, fingerprints
from lpmdp.tolerances import NOISE

GROWTH = 0.15  # each round adds this share of beliefs, so the last few rounds take most of the time
DIVE = 6  # steps that one round may look further ahead
REMIXED = 3  # branches given a new mixture in each round, for each known belief
MIXED_AT_BIRTH = 8  # and for each new belief
SWEEP_ENTRIES = 3_000_000  # a round may make as many sweeps as read this many weights,
FEWEST_SWEEPS, MOST_SWEEPS = 8, 1000  # within these limits
DIRECT = 0.3  # the share of a branch's flow that goes to its own belief, once that is known
STRAY = 0.4  # the share of each step's flow that spreads over nearly best actions, which would otherwise wait in turn
MOST_ENTRIES = 40_000_000  # of stored branches: about 2 GB at the peak


class UpperBound:
    """Bounds on the action values of a growing set of beliefs: first each state, then the start, then the rest.

    Parameters
    ----------
    q
        ``(S, A)``: at least what each action earns when the state is seen.
    """

    def __init__(self, process: Process, start: Sparse, q: Floats):
        self.process = process
        self.points = sparse.vstack([sparse.eye_array(process.n_states, format="csr"), start], format="csr")
        self.q: Floats = self.points @ q
        self._rewards: Floats = self.points @ process.rewards
        self.visits = np.append(np.zeros(process.n_states), 1.0)
        self._known = fingerprints(self.points)
        branches = process.branch(self.points)
        self._beliefs, self._source, self._chance = branches.beliefs, branches.source, branches.chance
        self._prints = fingerprints(branches.beliefs)
        self._weights = _widened(branches.beliefs, len(self.q))
        self._mixed_at = np.zeros(len(self._source))
        self._mixer, self.growing = Mixer(), True

    @property
    def value(self) -> float:
        """The bound at the start. It holds at every moment."""
        return float(self.q[self.process.n_states].max())

    @property
    def full(self) -> bool:
        return bool(self._beliefs.nnz > MOST_ENTRIES)

    def sweep(self, precision: float) -> None:
        """Value iteration from above, until it has less than ``precision`` to gain or has had its share of work."""
        reach = self.process.discount / (1 - self.process.discount)
        for _ in range(min(MOST_SWEEPS, max(FEWEST_SWEEPS, SWEEP_ENTRIES // self._weights.nnz))):
            check()
            backed_up = self._backed_up(self._weights @ self.q)
            # Where every value fell, each must fall further: MacQueen's bound on the fixed point.
            lower = np.minimum(self.q, backed_up + reach * min(0.0, (backed_up - self.q).max()))
            change, self.q = (self.q - lower).max(), lower
            if reach * change <= precision:
                break

    def _backed_up(self, branch_q: Floats, branches: slice = slice(None)) -> Floats:
        """The right side of the inequality, which is complete for the beliefs that own these branches."""
        later = np.bincount(self._source[branches], self._chance[branches] * _row_maxima(branch_q), self.q.size)
        return self._rewards + self.process.discount * later.reshape(self.q.shape)

    def refine(self, vectors: Floats, precision: float) -> None:
        """One round, which aims at where the bound is furthest above the alpha ``vectors``."""
        q = self._weights @ self.q
        favourite = q.argmax(axis=1)
        flow = self._flow(favourite, precision)
        size = len(self.q) - self.process.n_states + 8
        busy = largest(flow, 4 * REMIXED * size)
        q, flow = q[busy], flow[busy]
        gap = self._gap(busy, q, flow, vectors)
        stale = busy[largest(gap * (len(self.q) + 1 - self._mixed_at[busy]), REMIXED * size)]

        # Where the flow runs in few channels, one step yields too few beliefs to repay a round, so go on down them.
        before = len(self.q)
        goal = before + int(GROWTH * (size + self.process.n_states / 4)) + 4
        for _ in range(DIVE):
            unknown = np.flatnonzero(~np.isin(self._prints[busy], self._known))
            _, first, twin = np.unique(self._prints[busy[unknown]], return_index=True, return_inverse=True)
            added = unknown[first[largest(add_up(twin, gap[unknown]), goal - len(self.q))]]
            if self.full or not len(added):
                break
            busy, q, flow = self._add(busy[added], q[added], flow[added])
            if len(self.q) == goal:
                break
            gap = self._gap(busy, q, flow, vectors)
        self.growing = len(self.q) > before
        self._remix(stale, favourite[stale])
        self.sweep(precision)

    def _gap(self, branches: Ints, q: Floats, flow: Floats, vectors: Floats) -> Floats:
        return flow * (_row_maxima(q) - best_vectors(self._beliefs[branches], vectors)[1])

    def _flow(self, favourite: Ints, precision: float) -> Floats:
        """How often the bound's own policy, which takes the ``favourite`` action after each branch, passes each."""
        n_actions, pairs, count = self.process.n_actions, self.q.size, len(favourite)
        # A known belief gets some of its own branch's flow even if the mixture ignores it, or it could never improve.
        order = self._known.argsort()
        own = order[self._known[order[:-1]].searchsorted(self._prints)]
        direct = DIRECT * (self._known[own] == self._prints)
        weights = self._weights
        landing = weights.indices * n_actions + favourite.astype(np.int32).repeat(np.diff(weights.indptr))
        leaving = sparse.csr_array((self._chance * (1 - direct), (self._source, np.arange(count))), (pairs, count))
        known = np.flatnonzero(direct)
        straight = (self._chance * direct)[known], (self._source[known], (own * n_actions + favourite)[known])
        mixed = leaving @ csr(weights.data, landing, weights.indptr, pairs)
        chain = (mixed + sparse.csr_array(straight, (pairs, pairs))).T
        visits, front = np.zeros(pairs), np.zeros(pairs)
        front[self.process.n_states * n_actions + self.q[self.process.n_states].argmax()] = 1.0
        odds = np.exp((self.q - _row_maxima(self.q)[:, None]) / precision)
        odds *= STRAY / odds.sum(axis=1, keepdims=True)
        for step in range(pairs + 20):
            front = (1 - STRAY) * front + (odds * np.einsum("ia->i", front.reshape(odds.shape))[:, None]).ravel()
            check()
            if step >= 20 and not (front > visits + 1e-12).any():  # nothing new is being reached
                break
            visits += front
            front = self.process.discount * (chain @ front)
        visits += front / (1 - self.process.discount)
        self.visits = visits.reshape(self.q.shape).sum(axis=1)
        return visits[self._source] * self._chance

    def _add(self, branches: Ints, q: Floats, visits: Floats) -> tuple[Ints, Floats, Floats]:
        """Makes known beliefs of these branches. Returns the likeliest ones beyond them, with their bounds and flow."""
        points, before = self._beliefs[branches], len(self.q)
        new = self.process.branch(points)
        self.points = sparse.vstack([self.points, points], format="csr")
        self.q, self.visits = np.vstack([self.q, q]), np.append(self.visits, visits)
        self._rewards = np.vstack([self._rewards, points @ self.process.rewards])
        self._known = np.append(self._known, self._prints[branches])
        n_old = len(self._source)
        self._beliefs = sparse.vstack([self._beliefs, new.beliefs], format="csr")
        self._source = np.append(self._source, new.source + before * self.process.n_actions)
        self._chance = np.append(self._chance, new.chance)
        self._prints = np.append(self._prints, fingerprints(new.beliefs))
        self._mixed_at = np.append(self._mixed_at, np.zeros(len(new.source)))
        stacked = [_widened(part, len(self.q)) for part in (self._weights, new.beliefs)]
        self._weights = sparse.vstack(stacked, format="csr")

        # Only the likely branches of the new beliefs' best actions repay a mixture straight away.
        estimate = self._weights[n_old:] @ self.q
        row = new.source // self.process.n_actions
        backed_up = self._backed_up(estimate, slice(n_old, None))[before:]
        hopeful = (backed_up >= np.minimum(q, backed_up).max(axis=1, keepdims=True)).ravel()[new.source]
        flow = hopeful * visits[row] * new.chance
        likely = largest(flow, MIXED_AT_BIRTH * len(branches))
        self._remix(likely + n_old, estimate[likely].argmax(axis=1))
        estimate = self._weights[n_old:] @ self.q
        self.q[before:] = np.minimum(q, self._backed_up(estimate, slice(n_old, None))[before:])
        return likely + n_old, estimate[likely], flow[likely]

    def _remix(self, branches: Ints, favourite: Ints) -> None:
        """Gives these branches the best mixtures that can be found for them now."""
        if not len(branches):
            return
        n_states, beliefs = self.process.n_states, self._beliefs[branches]
        points, held = self.points[n_states:], self._weights[branches][:, n_states:]
        by_states = beliefs @ self.q[:n_states]
        slack = _row_maxima(by_states)[:, None] - by_states
        savings = points @ self.q[:n_states] - self.q[n_states:]
        mixed = self._mixer.mix(beliefs, points, held, savings, slack, favourite)
        rest = (beliefs - mixed @ points).tocsr()
        rest = rest.multiply(rest > NOISE * beliefs)  # less is what subtraction leaves when nothing should be left
        place = np.arange(len(self._source))
        place[branches] = len(place) + np.arange(len(branches))
        new = _widened(sparse.hstack([rest, mixed], format="csr"), len(self.q))
        self._weights = sparse.vstack([self._weights, new], format="csr")[place]
        self._mixed_at[branches] = len(self.q)


def _widened(matrix: Sparse, columns: int) -> Sparse:
    return csr(matrix.data, matrix.indices, matrix.indptr, columns)


def _row_maxima(matrix: Floats) -> Floats:
    """Several times as fast as ``max(axis=1)`` when the rows are short."""
    best = matrix[:, 0].copy()
    for start in range(0, len(best), 4096):  # in blocks that stay in the processor's cache
        block = best[start : start + 4096]
        for column in matrix[start : start + 4096].T[1:]:
            np.maximum(block, column, out=block)
    return best


def largest(scores: Floats, count: int) -> Ints:
    """Where the ``count`` largest positive scores are."""
    places = np.flatnonzero(scores > 0)
    return places if len(places) <= count else np.sort(places[np.argpartition(scores[places], -count)[-count:]])
