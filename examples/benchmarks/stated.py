"""Models stated by their variables, each beside the NumPy and SciPy that one would write for it by hand.

Each function returns two that build the model: as an `MDP`, and as ``(P, reward, state, action)``.
"""

import numpy as np
import scipy.sparse as sp
from scipy.stats import poisson

from lpmdp import MDP


def demands(mean, most):
    pmf = poisson.pmf(np.arange(most + 1), np.asarray(mean)[..., None])
    return pmf / pmf.sum(axis=-1, keepdims=True)


def rows(p, arrivals, n_states):
    """From a row of next states for each pair."""
    ends = np.arange(len(arrivals) + 1) * arrivals.shape[1]
    P = sp.csr_array((np.broadcast_to(p, arrivals.shape).flatten(), arrivals.ravel(), ends), (len(arrivals), n_states))
    P.sum_duplicates()
    return P


def lost_sales(room, months, seed):
    """Stock with two orders on their way, and a demand that follows the months."""
    most, pmf = room // 2, demands(5 + 3 * np.sin(np.arange(months) * np.pi / 6 + seed), 22)

    def step(s, a):
        for demand in range(23):
            left = np.maximum(s.stock - demand, 0)
            after = {"month": (s.month + 1) % months, "stock": left + s.near, "near": s.far, "far": a.order}
            yield pmf[s.month, demand], after, -25 * (a.order > 0) - left - 9 * np.maximum(demand - s.stock, 0)

    def stated():
        return MDP.from_variables(
            step,
            states={"month": range(months), "stock": range(room + 1), "near": range(most + 1), "far": range(most + 1)},
            actions={"order": range(most + 1)},
            valid=lambda s: s.stock + s.near + s.far <= room,
            allowed=lambda s, a: s.stock + s.near + s.far + a.order <= room,
        )

    def by_hand():
        every = np.indices(shape := (months, room + 1, most + 1, most + 1)).reshape(4, -1)
        valid = every[1:].sum(axis=0) <= room
        number, states = (np.cumsum(valid, dtype=np.int32) - 1).reshape(shape), every[:, valid]
        s, order = np.nonzero(states[1:].sum(axis=0)[:, None] + np.arange(most + 1) <= room)
        month, stock, near, far = states[:, s, None]
        left, p = np.maximum(stock - np.arange(23), 0), pmf[month[:, 0]]
        cost = 25 * (order > 0) + (p * (left + 9 * np.maximum(np.arange(23) - stock, 0))).sum(axis=1)
        return rows(p, number[(month + 1) % months, left + near, far, order[:, None]], valid.sum()), -cost, s, order

    return stated, by_hand


def order_up_to(room, seed):
    """Orders come at once, so the pairs with one level after ordering share a row."""
    pmf = demands(room / 50 + seed, room // 20)

    def step(s, a):
        ordering = 50 * (a.level > s.stock) + 2 * (a.level - s.stock)
        for demand, p in enumerate(pmf):
            left = np.maximum(a.level - demand, 0)
            yield p, {"stock": left}, 9 * (a.level - left) - ordering - left

    def stated():
        levels = range(room + 1)
        return MDP.from_variables(
            step, states={"stock": levels}, actions={"level": levels}, allowed=lambda s, a: a.level >= s.stock
        )

    def by_hand():
        stock, level = np.triu_indices(room + 1)
        left = np.maximum(level[:, None] - np.arange(len(pmf)), 0)
        profit = 9 * level - 10 * left @ pmf - 50 * (level > stock) - 2 * (level - stock)
        return rows(pmf, left, room + 1), profit, stock, level

    return stated, by_hand


def savings(points, seed):
    """Income follows a chain of seven levels. The pairs with one income and one amount saved share a row."""
    wealth, income = np.linspace(0, 20, points), np.linspace(0.5, 1.5, 7)
    chain = np.random.default_rng(seed).dirichlet(np.ones(7), 7)

    def eaten(s, a):
        return 1.02 * s.wealth + income[s.job] - a.saved

    def step(s, a):
        utility = np.log(eaten(s, a))
        for job in range(7):
            yield chain[s.job, job], {"wealth": a.saved, "job": job}, utility

    def stated():
        states = {"wealth": wealth, "job": range(7)}
        return MDP.from_variables(step, states=states, actions={"saved": wealth}, allowed=lambda s, a: eaten(s, a) > 0)

    def by_hand():
        left = (1.02 * wealth[:, None] + income).reshape(-1, 1) - wealth
        s, saved = np.nonzero(left > 0)
        return rows(chain[s % 7], 7 * saved[:, None] + np.arange(7), 7 * points), np.log(left[s, saved]), s, saved

    return stated, by_hand


def models(toy, seed):
    """Each model's name, and its two functions."""
    yield "seasonal stock", *lost_sales(4 if toy else 50, 12, seed)
    yield "lost sales", *lost_sales(4 if toy else 50, 1, seed)
    yield "order up to", *order_up_to(40 if toy else 1000, seed)
    yield "savings", *savings(8 if toy else 1000, seed)
