"""Tiny models with sets of rows, and their worst cases by enumerating the sets' vertices and the policies."""

from itertools import permutations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from lpmdp import L1, MDP, Confidence, Intervals
from lpmdp.model.uncertainty import sets_of

LIVE, ACTIONS, STATES = 3, 2, 5  # the last two states are terminal: the goal, and then the pit
KINDS = "l1", "intervals", "confidence"


class Case(NamedTuple):
    """``vertices[s][a]`` has a row for each vertex, and ``paid[name]`` is by state, action and next state."""

    mdp: MDP
    uncertainty: object
    vertices: list
    paid: dict


def corners(lower, upper, extra):
    """For each order of the entries, the row that fills them in that order."""
    found = set()
    for order in permutations(np.flatnonzero(upper)):
        row, left = lower.copy(), 1 - lower.sum()
        for place, entry in enumerate(order):
            added = min(upper[entry] + extra * (place == 0) - lower[entry], left)
            row[entry], left = row[entry] + added * (added > 1e-13), left - added
        found.add(tuple(row.round(14)))
    return np.array(sorted(found))


def case(seed, kind):
    """The metric "cost" is often 0, so that loops may be free. "gain" has both signs, and "prize" comes last."""
    rng, shape = np.random.default_rng(seed), (LIVE, ACTIONS, STATES)
    counts = np.zeros(shape)
    for s, a in np.ndindex(shape[:2]):
        counts[s, a, rng.choice(STATES, rng.integers(1, 4), replace=False)] = rng.integers(1, 5)
    counts *= rng.integers(1, 9, shape)
    P = counts / counts.sum(axis=2, keepdims=True)
    paid = {"cost": rng.integers(1, 4, shape) * (rng.random((LIVE, ACTIONS, 1)) < 0.5), "gain": rng.normal(size=shape)}
    paid["prize"] = rng.integers(0, 5, shape) * (np.arange(STATES) >= LIVE)
    paid = {name: np.where(P > 0, own, (P * own).sum(axis=2, keepdims=True)) for name, own in paid.items()}
    s, a, t = P.nonzero()
    columns = {"state": s, "action": a, "next_state": t, "count": counts[s, a, t].astype(int)}
    log = pd.DataFrame(columns | {name: own[s, a, t] for name, own in paid.items()})
    ends = pd.DataFrame({"state": [3, 4], "action": 0, "next_state": [3, 4], "count": 1} | dict.fromkeys(paid, 0))
    labels = {"goal": [3], "pit": [4], "risky": [1]}
    mdp = MDP.from_counts(pd.concat([log, ends]), terminal=[3, 4], labels=labels, start=0)
    lower, upper, extra = 0 * P, P, np.zeros(P.shape[:2])
    if kind == "l1":
        extra = rng.choice([0, 0.05, 0.25, 0.6], P.shape[:2])
        uncertainty = L1(np.append(2 * extra, [0, 0]))
    elif kind == "intervals":
        lower = P * rng.choice([0, 0.5, 1], P.shape)
        upper = np.minimum(P + rng.choice([0, 0.1, 0.7], P.shape) * ((P > 0) | (rng.random(P.shape) < 0.15)), 1)
        uncertainty = Intervals(
            *(np.vstack([own.reshape(-1, STATES), np.zeros((2, STATES))]) for own in (lower, upper))
        )
    else:
        boxes = sets_of(mdp._structure, uncertainty := Confidence(0.5))
        upper = np.broadcast_to(boxes.unseen_each[: LIVE * ACTIONS].reshape(LIVE, ACTIONS, 1), P.shape).copy()
        lower[s, a, t], upper[s, a, t] = boxes.lower, boxes.upper
    vertices = [[corners(lower[s, a], upper[s, a], extra[s, a]) for a in range(ACTIONS)] for s in range(LIVE)]
    return Case(mdp, uncertainty, vertices, paid)


def chain_totals(chains, rewards, discount):
    """The totals of many chains among the live states, whose rewards on each closed class have one sign."""
    among, eye = chains[..., :LIVE], np.eye(LIVE)
    if discount < 1:
        return np.linalg.solve(eye - discount * among, rewards[..., None])[..., 0]
    reaches = np.linalg.matrix_power((among > 0) + eye, LIVE) > 0
    may_end = (reaches & (chains[..., LIVE:].sum(axis=-1) > 0)[:, None]).any(axis=-1)
    closed = ~may_end & (~reaches | reaches.swapaxes(1, 2)).all(axis=-1)
    totals = np.linalg.solve(eye - among * ~closed[..., None], (rewards * ~closed)[..., None])[..., 0]
    for sign in (1, -1):
        totals[(reaches & (closed & (sign * rewards > 0))[:, None]).any(axis=-1)] = sign * np.inf
    return totals


def least(own, policy, paid, discount=1.0, periods=None, until=False):
    """The least that a stationary policy, or one for each period, collects from each live state."""
    if periods:
        values = np.zeros(STATES)
        for table in np.broadcast_to(policy, (periods, LIVE, ACTIONS))[::-1]:
            values[:LIVE] = (table * least_q(own, paid, discount * values)).sum(axis=1)
        return values[:LIVE]
    options = []
    for s in range(LIVE):
        played = np.flatnonzero(policy[s])
        rows = np.array(list(product(*(own.vertices[s][a] for a in played))))
        mixed = np.einsum("a,kat->kt", policy[s, played], rows)
        options.append(np.column_stack([mixed, np.einsum("a,kat,at->k", policy[s, played], rows, paid[s, played])]))
    picks = np.indices([len(rows) for rows in options]).reshape(LIVE, -1)
    every = np.stack([rows[pick] for rows, pick in zip(options, picks)], axis=1)
    totals = chain_totals(every[..., :-1], every[..., -1], discount)
    if until:
        totals[chain_totals(every[..., :-1], every[..., 3], 1) < 1 - 1e-9] = -np.inf
    return totals.min(axis=0)


def least_q(own, paid, following):
    rows = own.vertices
    return np.array([[(rows[s][a] @ (paid[s, a] + following)).min() for a in range(ACTIONS)] for s in range(LIVE)])


def best(own, paid, discount=1.0, periods=None, until=False):
    """The most that any policy is sure of from each live state."""
    if periods:
        values = np.zeros(STATES)
        for _ in range(periods):
            values[:LIVE] = least_q(own, paid, discount * values).max(axis=1)
        return values[:LIVE]
    policies = (np.eye(ACTIONS)[list(choice)] for choice in product(range(ACTIONS), repeat=LIVE))
    return np.max([least(own, policy, paid, discount, None, until) for policy in policies], axis=0)
