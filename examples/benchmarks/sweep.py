"""Looks for slow cases: each model of `trades`, under each criterion, with each kind of limit."""

import timeit
from itertools import product

import numpy as np
import scipy.sparse as sp
from trades import MODELS

from lpmdp import MDP, Average, Discounted, Horizon, Total, each_period, expected, solve

CRITERIA = {"discounted": Discounted(0.999), "horizon": Horizon(40), "total": Total("goal"), "average": Average()}
QUESTIONS = ("no limit", "one", "tight", "equal", "three", "twelve", "each period")
USES = [f"use {k}" for k in range(12)]


def as_mdp(trade, start, seed, shuffle):
    """The first use is the trade's own. The others are random: by pair, or by action times state."""
    rng, (n_pairs, n) = np.random.default_rng(seed), trade.P.shape
    metrics = {"cost": trade.cost, USES[0]: trade.usage}
    for k, name in enumerate(USES[1:]):
        by_action = rng.random(trade.a.max() + 1)[trade.a] * rng.uniform(0.5, 1.5, n)[trade.s]
        metrics[name] = by_action if k % 2 else rng.random(n_pairs)
    number = rng.permutation(n) if shuffle else np.arange(n)
    P = sp.csr_array((trade.P.data, number[trade.P.indices], trade.P.indptr), trade.P.shape)
    labels = {"goal": np.isin(np.arange(n), number[trade.goal])}
    return MDP.from_pairs(P, number[trade.s], trade.a, metrics=metrics, labels=labels, start=int(number[start]))


def limits_for(question, mdp, criterion):
    """Limits between what the cheapest policy uses and what a frugal one does, or ``None`` if there are none such."""
    if question == "no limit":
        return []
    if question == "each period" and not criterion.periods:
        return None
    names = USES[: {"three": 3, "twelve": 12}.get(question, 1)]
    cheap = solve(mdp, criterion)
    frugal = solve(mdp, criterion, minimize=sum(expected(name) / max(cheap.measure(name), 1e-6) for name in names))

    def between(quantity):
        share = 0.02 if question == "tight" else 0.5
        return share * cheap.measure(quantity) + (1 - share) * frugal.measure(quantity)

    def with_room(level):
        return 1.0001 * level + 1e-6

    if question == "each period":
        return [each_period(USES[0]) <= with_room(between(each_period(USES[0])).max())]
    if question == "equal":
        apart = cheap.measure(USES[0]) > with_room(frugal.measure(USES[0]))
        return [expected(USES[0]) == between(USES[0])] if apart else None
    return [expected(name) <= with_room(between(name)) for name in names]


def backup_seconds(trade):
    """What NumPy and SciPy take for one Bellman backup."""
    firsts, values = trade.s.searchsorted(np.arange(trade.P.shape[1])), np.ones(trade.P.shape[1])
    return min(timeit.repeat(lambda: np.minimum.reduceat(trade.cost + trade.P @ values, firsts), number=1, repeat=100))


def cells(n_states, seed, shuffle, names):
    """Each question's name, a function that makes its model, its criterion, its limits, and the time of a backup."""
    for name in names:
        trade = MODELS[name](n_states, np.random.default_rng(seed))
        backup = backup_seconds(trade)
        for (kind, criterion), question in product(CRITERIA.items(), QUESTIONS):

            def build(trade=trade, start=trade.far if kind == "total" else trade.start):
                return as_mdp(trade, start, seed, shuffle)

            if (limits := limits_for(question, build(), criterion)) is not None:
                yield f"{name}, {kind}, {question}", build, criterion, limits, backup
