"""Randomised protocols, with the questions that model checkers ask of them.

A protocol is a set of guarded commands over small whole numbers, and the scheduler's choice of command is the action.
Such models have many states with one or two successors each, and steps that are mostly free.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order

import lpmdp
from lpmdp import Average, Total, probability


class Protocol:
    """Variables that range from 0 to below their ``sizes``. Indexing gives a variable's value in every state."""

    def __init__(self, **sizes):
        self.shape = tuple(sizes.values())
        self.n = int(np.prod(self.shape))
        self.variables = dict(zip(sizes, np.unravel_index(np.arange(self.n), self.shape)))
        self.commands = []

    def __getitem__(self, name):
        return self.variables[name]

    def command(self, guard, *outcomes, **earned):
        """An action for the states in ``guard``. Each outcome is a probability and the variables that it changes."""
        states = np.flatnonzero(guard)
        rows = sp.csr_array((len(states), self.n))
        for chance, changes in outcomes:
            after = [np.broadcast_to(values, self.n)[states] for values in (self.variables | changes).values()]
            entries = np.arange(len(states)), np.ravel_multi_index(after, self.shape)
            rows += sp.csr_array((np.broadcast_to(chance, self.n)[states], entries), rows.shape)
        self.commands.append((states, rows, earned))

    def model(self, labels, rng=None, **start):
        """The states that the start reaches, numbered breadth first or by ``rng``. One with no command stays put."""
        stuck = np.ones(self.n, bool)
        stuck[np.concatenate([states for states, _, _ in self.commands])] = False
        self.command(stuck, (1.0, {}))
        states, rows, earned = zip(*self.commands)
        counts, state, rows = list(map(len, states)), np.concatenate(states), sp.vstack(rows, format="csr")
        first = np.ravel_multi_index([start.get(name, 0) for name in self.variables], self.shape)
        owners = sp.csr_array((np.ones(len(state)), (state, np.arange(len(state)))))
        order = breadth_first_order(owners @ rows, first, return_predecessors=False)
        order = order if rng is None else rng.permutation(order)
        number = np.full(self.n, -1)
        number[order] = np.arange(len(order))
        kept = number[state] >= 0
        names = sorted(set().union(*earned))
        return lpmdp.MDP.from_pairs(
            rows[kept][:, order],
            number[state[kept]],
            np.arange(len(counts)).repeat(counts)[kept],
            metrics={name: np.repeat([paid.get(name, 0.0) for paid in earned], counts)[kept] for name in names},
            labels={name: mask[order] for name, mask in labels.items()},
            start=int(number[first]),
        )


def voting(voters, margin, rng=None):
    """Consensus by a random walk: voters add coin flips to one tally, and each decides on seeing it past a margin."""
    flips, adds_one, takes_one, reads, says_yes, says_no = range(6)
    middle, names = margin + voters, [f"voter{i}" for i in range(voters)]
    p = Protocol(tally=2 * middle + 1, **dict.fromkeys(names, 6))
    tally = p["tally"]
    verdict = np.select([tally >= middle + margin, tally <= middle - margin], [says_yes, says_no], flips)
    for name in names:
        p.command(p[name] == flips, (0.5, {name: adds_one}), (0.5, {name: takes_one}), steps=1)
        moved = (tally + np.where(p[name] == adds_one, 1, -1)).clip(0, 2 * middle)
        p.command(np.isin(p[name], [adds_one, takes_one]), (1.0, {name: reads, "tally": moved}), steps=1)
        p.command(p[name] == reads, (1.0, {name: verdict}), steps=1)
    yes, no = (sum(p[name] == said for name in names) for said in (says_yes, says_no))
    labels = {"decided": yes + no == voters, "split": (yes > 0) & (no > 0), "all_yes": yes == voters}
    return p.model(labels | {"all_no": no == voters}, rng, tally=middle)


def backoff(packets, doublings, rng=None):
    """Two stations share a channel. After each collision they wait for a random time, in a window that doubles."""
    widest = 2**doublings
    p = Protocol(left0=packets + 1, left1=packets + 1, wait0=widest, wait1=widest, collisions=doublings + 1)
    ready = [(p[f"left{i}"] > 0) & (p[f"wait{i}"] == 0) for i in range(2)]
    tick = {f"wait{i}": (p[f"wait{i}"] - 1).clip(0) for i in range(2)}
    delivered = p["left0"] + p["left1"] == 0
    p.command(~ready[0] & ~ready[1] & ~delivered, (1.0, tick), time=1)
    for i in range(2):
        sent = tick | {f"left{i}": p[f"left{i}"] - 1, "collisions": 0}
        p.command(ready[i] & ~ready[1 - i], (0.9, sent), (0.1, tick), time=2)
        p.command(ready[i] & ~ready[1 - i], (0.99, sent), (0.01, tick), time=3)  # with error correction
    for count in range(doublings + 1):
        window = 2 ** (after := min(count + 1, doublings))
        draws = [{"wait0": one, "wait1": other, "collisions": after} for one, other in np.ndindex(window, window)]
        p.command(ready[0] & ready[1] & (p["collisions"] == count), *((window**-2, draw) for draw in draws), time=1)
    return p.model({"delivered": delivered}, rng, left0=packets, left1=packets)


def probing(probes, patience, attempts, rng=None):
    """A host draws an address and probes whether it is taken, over a network that delays and loses messages."""
    drawing, free, taken, settled, clashed = range(5)
    p = Protocol(host=5, attempt=attempts + 1, sent=probes + 1, clock=patience + 1, out=4, back=4, age=4)
    host, clock, out, back = p["host"], p["clock"], p["out"], p["back"]
    asking, due = np.isin(host, [free, taken]), clock == patience
    p.command(host == drawing, (0.9, {"host": free}), (0.1, {"host": taken}))
    older = np.where(out + back > 0, p["age"] + 1, 0)
    p.command(asking & ~due & (p["age"] < 3), (1.0, {"clock": clock + 1, "age": older}), time=1)
    probe = {"sent": p["sent"] + 1, "clock": 0, "out": np.minimum(out + 1, 3)}
    p.command(asking & due & (p["sent"] < probes), (1.0, probe))
    p.command(asking & due & (p["sent"] == probes), (1.0, {"host": np.where(host == free, settled, clashed)}))
    arrived = {"out": out - 1, "age": 0}
    p.command(asking & (out > 0), (0.8, arrived | {"back": np.minimum(back + (host == taken), 3)}), (0.2, arrived))
    again = {"host": drawing, "attempt": np.minimum(p["attempt"] + 1, attempts), "sent": 0, "clock": 0}
    answered = {"back": back - 1, "age": 0}
    p.command(asking & (back > 0), (0.8, answered | again), (0.2, answered))
    return p.model({"clashed": host == clashed, "configured": host >= settled}, rng)


def ring(size, rng=None):
    """Mutual exclusion between neighbours on a ring. One that finds a neighbour ahead of it may retreat."""
    idle, wanting, claiming, working = range(4)
    names = [f"node{i}" for i in range(size)]
    p = Protocol(**dict.fromkeys(names, 4))
    for i, name in enumerate(names):
        own, ahead = p[name], np.maximum(p[names[i - 1]], p[names[(i + 1) % size]])
        p.command(own == idle, (0.4, {name: wanting}), (0.6, {}))
        p.command(own == wanting, (0.7, {name: claiming}), (0.3, {name: idle}))
        p.command((own == claiming) & (ahead < claiming), (1.0, {name: working}), entries=1)
        p.command((own == claiming) & (ahead >= claiming), (0.5, {name: wanting}), (0.5, {}))
        p.command(own == working, (0.5, {name: idle}), (0.5, {}))
    return p.model({}, rng)


class Job(NamedTuple):
    """One question, in Storm's words and in lpmdp's."""

    name: str
    mdp: lpmdp.MDP
    formula: str
    criterion: object
    question: dict


def jobs(toy, rng=None):
    """Each protocol's questions. With ``rng`` the states are numbered at random."""

    def reach(name, mdp, sense, label):
        question = {f"{sense}imize": probability(label)}
        return Job(f"{name}, {sense} probability", mdp, f'P{sense}=? [F "{label}"]', Total(), question)

    def until(name, mdp, sense, metric, label):
        formula = f'R{{"{metric}"}}{sense}=? [F "{label}"]'
        return Job(f"{name}, {sense} {metric}", mdp, formula, Total(label), {f"{sense}imize": metric})

    mdp = voting(2, 2, rng) if toy else voting(5, 10, rng)
    yield reach("voting", mdp, "max", "split")
    yield reach("voting", mdp, "min", "all_yes")
    yield until("voting", mdp, "max", "steps", "decided")
    mdp = backoff(2, 2, rng) if toy else backoff(40, 4, rng)
    yield until("backoff", mdp, "min", "time", "delivered")
    yield until("backoff", mdp, "max", "time", "delivered")
    mdp = probing(2, 2, 1, rng) if toy else probing(10, 40, 50, rng)
    yield reach("probing", mdp, "max", "clashed")
    yield reach("probing", mdp, "min", "clashed")
    yield until("probing", mdp, "min", "time", "configured")
    mdp = ring(3, rng) if toy else ring(8, rng)
    yield Job("ring, long-run entries", mdp, 'R{"entries"}max=? [LRA]', Average(), {"maximize": "entries"})
    mdp = voting(2, 2, rng) if toy else voting(3, 6, rng)
    formula = 'multi(R{"steps"}max=? [C], P<=0.42 [F "all_yes"], P<=0.46 [F "all_no"])'
    limits = [probability("all_yes") <= 0.42, probability("all_no") <= 0.46]
    yield Job("voting, max steps, two limits", mdp, formula, Total(), {"maximize": "steps", "limits": limits})
