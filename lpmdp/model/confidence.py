"""Simultaneous confidence intervals for the transition probabilities behind a matrix of counts.

Every transition that can happen has an interval, whether or not it was seen, and each misses with at most its share
of ``1 - level``. That list of transitions is fixed before the data are drawn, so the union bound applies. Those of a
pair that were never seen all have the same interval, which is stored once. The bound on their total follows from the
intervals, and so needs no share of its own, although it is random which they are.

Along a trajectory, how often a pair is tried depends on its outcomes. Binomial intervals still cover if the policy is
stationary and the log ends after a set number of steps or of episodes. Fix one transition, and call each try of its
pair a hit or a miss. By the Markov property, the excursions from one try to the next are independent given which of
the two it was, so draw a list of excursions for each beforehand. The pair is then tried again after ``h`` hits and
``m`` misses just if the first ``h`` and ``m`` of those leave some of the budget, which stays true for smaller ``h``
and ``m``. Of the stopping points whose upper end is too low, take ``(H, M)`` with the most hits, and then the fewest
misses. All of them have ``h <= H`` and ``m >= M``, so to reach any takes at most ``H`` hits in the first ``H + M``
tries. That is the binomial tail which the interval at ``(H, M)`` bounds. The lower end is symmetric.
"""

import numpy as np

from lpmdp.arrays import Floats, Mask, Sparse
from lpmdp.model.boxes import Boxes, entries_on, union
from lpmdp.model.draft import row_sums
from lpmdp.model.names import Pairs

_BISECTIONS = 60  # of an interval within [0, 1], which leaves less than float64 resolves near 1


def confidence_boxes(
    counts: Sparse, support: Sparse | None, pairs: Pairs, live: Mask, level: float, sequential: bool
) -> Boxes:
    """The set that `Confidence` describes. Without a ``support``, each pair can lead to every state."""
    pattern = union(live, counts) if support is None else union(live, counts, support)
    seen, widths = entries_on(pattern, counts), np.diff(pattern.indptr)
    trials = row_sums(seen, pattern.indptr)
    possible = live * len(pairs.states) if support is None else widths
    # A lone successor is certain, and the intervals of two mirror each other, so they miss together.
    tests = np.where(possible > 2, possible, possible // 2)
    if sequential:  # which pairs were tried is random too, so each that might have been has a share
        might = len(np.unique(pairs.state[live])) * len(pairs.actions)
        risk = (1 - level) / (max(might, 1) * tests.clip(1))
    else:
        risk = np.full(len(pairs), (1 - level) / max(tests.sum(), 1))
    upper_bound = _mixture_bound if sequential else _binomial_bound
    # Few of the triples differ, and a bound is costly.
    size, kind = np.unique(trials + 1j * risk, return_inverse=True)
    cases, case = np.unique(kind.repeat(widths) + 1j * seen, return_inverse=True)
    own, hits = size[cases.real.astype(np.int64)], cases.imag
    lower = 1 - upper_bound(own.real - hits, own.real, own.imag)[case]
    upper = upper_bound(hits, own.real, own.imag)[case]
    lower[(possible == 1).repeat(widths)] = 1
    if (possible == widths).all():
        return Boxes(pattern.indptr, pattern.indices, lower, upper)
    each = upper_bound(np.zeros(len(size)), size.real, size.imag)[kind]
    unseen = np.minimum((possible - widths) * each, 1 - row_sums(lower, pattern.indptr))
    return Boxes(pattern.indptr, pattern.indices, lower, upper, unseen, np.minimum(each, unseen))


def _binomial_bound(hits: Floats, trials: Floats, risk: Floats) -> Floats:
    """The upper end of the Clopper-Pearson interval: the ``p`` with ``P(Binomial(trials, p) <= hits) = risk / 2``."""
    from scipy.special import betainccinv

    return np.where(hits < trials, betainccinv(hits + 1, (trials - hits).clip(1), risk / 2), 1.0)


def _mixture_bound(hits: Floats, trials: Floats, risk: Floats) -> Floats:
    """The upper end of Robbins's confidence sequence, with Jeffreys's prior.

    It is the greatest ``p`` whose likelihood is at least ``risk`` times the likelihood averaged over the prior. At the
    true ``p`` the ratio of the second to the first is a martingale with mean 1, so by Ville's inequality the chance
    that it ever reaches ``1 / risk`` is at most ``risk``.
    """
    from scipy.special import betaln, xlog1py, xlogy

    misses = trials - hits
    floor = np.log(risk) + betaln(hits + 0.5, misses + 0.5) - betaln(0.5, 0.5)
    inside, outside = hits / trials.clip(1), np.ones(len(hits))
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        likely = xlogy(hits, middle) + xlog1py(misses, -middle) >= floor
        inside, outside = np.where(likely, middle, inside), np.where(likely, outside, middle)
    return outside
