"""Random models with awkward names, and a plain description of a model to compare two by."""

import numpy as np
import scipy.sparse as sp

from lpmdp.model import MDP, by_period

NAMES = [
    "NA",
    "007",
    "양호",
    "=1+1",
    "'=x",
    "-",
    "a,b",
    'say "hi"',
    "two\nlines",
    "#N/A",
    "nan",
    "None",
    "a // b",
    "[x]",
]
NAMES += ["state", "init", "@home", "__NOLABEL__", (0, 1), (-1, ("x", 2.5)), ("a",), "(0, 1", "a;b", "true"]


def described(mdp):
    """Everything that a model means, by name, so that the order of states and actions does not count."""

    def rows(matrix):
        dense = np.zeros(mdp.transitions.shape) if matrix is None else matrix.toarray()
        return {pair: {t: p for t, p in zip(mdp.states, row) if p} for pair, row in zip(mdp.pairs, dense)}

    def members(mask):
        return {state for state, member in zip(mdp.states, mask) if member}

    def paid(values):
        """For each pair, its outcomes as (next state, whether it ends, probability, amount)."""
        outcomes = mdp.outcomes
        ends = np.zeros(len(outcomes), bool) if outcomes.ends is None else outcomes.ends
        listed = list(
            zip(map(mdp.states.__getitem__, outcomes.next_state), ends, outcomes.probability, values.T.tolist())
        )
        return {pair: listed[first:end] for pair, first, end in zip(mdp.pairs, outcomes.offsets, outcomes.offsets[1:])}

    return {
        "by outcome": {name: paid(values) for name, values in mdp.outcomes.metrics.items()},
        "transitions": rows(mdp.transitions),
        "endings": rows(mdp.endings),
        "metrics": {name: dict(zip(mdp.pairs, values.T.tolist())) for name, values in mdp.metrics.items()},
        "labels": {name: members(mask) for name, mask in mdp.labels.items()},
        "terminal": members(mdp.terminal),
        "start": dict(zip(mdp.states, mdp.start)) if mdp.has_start else None,
        "discount": mdp.discount,
    }


def random_mdp(seed, arrival_rewards=True, seasons=False, by_outcome=False):
    rng = np.random.default_rng(seed)
    n, k = rng.integers(1, 7), rng.integers(1, 4)

    def names(count):
        kind = rng.integers(3)
        if kind == 2:
            return [NAMES[i] for i in rng.permutation(len(NAMES))[:count]]
        return rng.permutation(np.arange(-3, 9))[:count] if kind else None

    available = rng.random((n, k)) < 0.6
    available[np.arange(n), rng.integers(k, size=n)] = True
    state, action = available.nonzero()
    rows = rng.random((len(state), n)) ** 30 * (rng.random((len(state), n)) < 0.5)
    rows[np.arange(len(state)), rng.integers(n, size=len(state))] += rng.random()
    metrics = {name: rng.normal(size=len(state)) * 10.0 ** rng.integers(-30, 30) for name in ("reward", "=Repair CO2")}
    if arrival_rewards:
        metrics["cost"] = lambda state: len(str(state))
    if by_outcome:
        metrics["done"] = lambda state, action, next_state: len(str(next_state)) / 3
    if seasons:
        metrics["heating"] = by_period([1, metrics["reward"], lambda state: 2, metrics.get("done", 0)])
    return MDP.from_pairs(
        sp.csr_array(rows / rows.sum(axis=1, keepdims=True)),
        state,
        action,
        states=names(n),
        actions=names(k),
        metrics=dict(list(metrics.items())[rng.integers(3) :]),
        labels={name: rng.random(n) < 0.4 for name in ["init", "Near goal"][rng.integers(3) :]},
        terminal=rng.random(n) < 0.3,
        start=[None, np.eye(n)[0], rng.dirichlet(np.ones(n))][rng.integers(3)],
        discount=[None, 0.95][rng.integers(2)],
    )


def best_values(mdp, discount, metric="reward", sweeps=3000):
    """Plain value iteration."""
    values = np.zeros(mdp.n_states)
    for _ in range(sweeps):
        q = mdp.metrics[metric] + discount * (mdp.transitions @ values)
        values = np.maximum.reduceat(q, mdp.dynamics.offsets[:-1])
    return values


def ragged(seed, n, width):
    """States with different numbers of actions, rows of different widths, and a few that end the episode."""
    rng = np.random.default_rng(seed)
    states = np.arange(n).repeat(rng.integers(1, 4, n))
    weights = rng.random((len(states), n)) * (rng.random((len(states), n)) < width / n)
    weights[np.arange(len(states)), rng.integers(n, size=len(states))] += 0.1
    actions = np.arange(len(states)) - states.searchsorted(states)
    terminal = np.flatnonzero(rng.random(n) < 0.1 * (seed % 2))
    return MDP.from_pairs(weights / weights.sum(axis=1, keepdims=True), states, actions, terminal=terminal).dynamics
