"""An oracle that shares no code with lpmdp: it enumerates policies and evaluates them in exact fractions."""

import operator
import random
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache, cached_property
from itertools import product
from math import inf, isfinite, nan

import numpy as np

import lpmdp

KINDS = ("discounted", "horizon", "total", "until", "average")
COMPARE = {"<=": operator.le, ">=": operator.ge, "==": operator.eq}


@dataclass
class Case:
    """A model and a question. The metric "objective" is maximised if ``sign`` is 1.

    ``rows[i]`` maps pair i's successors to their probabilities, and is empty if the episode ends. The quantity
    "chance" is the probability of visiting the states ``event``. A limit is ``(quantity, relation, bound)``.

    Under a horizon, ``later_rows`` may have the rows of each period after the first, and ``discount`` may be a dict by
    metric. The quantity "sum" is "objective" plus "a", each at its own discount.
    """

    kind: str
    owners: list
    rows: list
    metrics: dict
    start: list
    discount: float = 1.0
    periods: int = 0
    goal: frozenset = frozenset()
    event: frozenset = frozenset()
    sign: int = 1
    objective: str = "objective"
    limits: list = field(default_factory=list)
    later_rows: list = field(default_factory=list)

    @property
    def n(self):
        return len(self.start)

    @cached_property
    def mdp(self):
        matrices = np.zeros((1 + len(self.later_rows), len(self.rows), self.n))
        for matrix, rows in zip(matrices, [self.rows, *self.later_rows]):
            for i, row in enumerate(rows):
                matrix[i, list(row)] = list(row.values())
        matrix = lpmdp.by_period(matrices) if self.later_rows else matrices[0]
        actions = [self.owners[:i].count(state) for i, state in enumerate(self.owners)]
        terminal = sorted({state for state, row in zip(self.owners, self.rows) if not row})
        labels = {"goal": sorted(self.goal), "event": sorted(self.event)}
        return lpmdp.MDP.from_pairs(
            matrix, self.owners, actions, metrics=self.metrics, labels=labels, terminal=terminal, start=self.start
        )

    @property
    def criterion(self):
        if self.kind == "discounted":
            return lpmdp.Discounted(self.discount)
        if self.kind == "horizon":
            return lpmdp.Horizon(self.periods, self.discount)
        return lpmdp.Average() if self.kind == "average" else lpmdp.Total("goal" if self.kind == "until" else None)

    @property
    def question(self):
        """The keyword arguments of `lpmdp.solve`."""

        def quantity(name):
            if name == "sum":
                return lpmdp.expected("objective") + lpmdp.expected("a")
            return lpmdp.probability("event") if name == "chance" else lpmdp.expected(name)

        limits = {f"limit {k}": COMPARE[how](quantity(name), bound) for k, (name, how, bound) in enumerate(self.limits)}
        return {"maximize" if self.sign > 0 else "minimize": quantity(self.objective), "limits": limits}

    def discount_of(self, name):
        name = name.strip("|")
        return (
            1 if name == "chance" else self.discount.get(name, 1) if isinstance(self.discount, dict) else self.discount
        )

    def leaves_no_room(self, name, how, bound, rounding=1e-15):
        """Whether a limit is met only by keeping off some pairs, so that it must hold with no tolerance."""
        if name == "chance":
            return bound in {"<=": [0], ">=": [1], "==": [0, 1]}[how]
        if self.discount_of(name) == 0:
            return False
        steps = {"average": 1, "horizon": self.periods * (self.discount_of(name) == 1)}.get(self.kind, 0)
        steps = 1 / (1 - Fraction(self.discount)) if self.kind == "discounted" else steps
        values = self.exact.metrics[name]
        least, most = (Fraction(bound) - extreme(values) * steps for extreme in (min, max))
        ceiling = how != ">=" and -rounding * abs(bound) <= least <= 0 and (steps or not min(values))
        return bool(ceiling or (how != "<=" and 0 <= most <= rounding * abs(bound) and (steps or not max(values))))

    @cached_property
    def exact(self):
        return Exact(self)


class Exact:
    """The case in fractions. With an event, a second copy of the states stands for "it has happened".

    ``later`` is the same from the next period on.
    """

    def __init__(self, case):
        self.case, n = case, case.n
        self.copies = 2 if case.event else 1
        self.n = n * self.copies
        self.owners, self.rows, self.metrics = [], [], {name: [] for name in [*case.metrics, "chance"]}
        self.later = self
        if case.later_rows:
            self.later = Exact(replace(case, rows=case.later_rows[0], later_rows=case.later_rows[1:]))
        for copy, (i, (state, row)) in product(range(self.copies), enumerate(zip(case.owners, case.rows))):
            over = not row or (case.kind == "until" and state in case.goal)
            happened = bool(copy or state in case.event)
            mass = sum(map(Fraction, row.values()))
            row = {} if over else {target: Fraction(p) / mass for target, p in row.items()}
            self.owners.append(copy * n + state)
            self.rows.append({happened * n + target: p for target, p in row.items()})
            for name, values in case.metrics.items():
                self.metrics[name].append(Fraction(0 if over else values[i]))
            self.metrics["chance"].append(sum(p for target, p in row.items() if target in case.event and not happened))
        self.metrics["sum"] = list(map(operator.add, self.metrics["objective"], self.metrics["a"]))
        self.metrics |= {f"|{name}|": list(map(abs, values)) for name, values in self.metrics.items()}
        total = sum(map(Fraction, case.start))
        self.start = [Fraction(p) / total for p in case.start] + [Fraction(0)] * (self.n - n)
        self.choices = [
            [i for i, pair_state in enumerate(self.owners) if pair_state == state] for state in range(self.n)
        ]

        self.chain, self.values, self.rewards = cache(self.chain), cache(self.values), cache(self.rewards)

    def policies(self):
        """Every deterministic policy, as a weight for each pair in each period."""
        rules = [tuple(int(i in choice) for i in range(len(self.rows))) for choice in product(*self.choices)]
        return product(rules, repeat=self.case.periods or 1)

    def weights(self, policy):
        """One of lpmdp's policies, in the form of `policies`."""
        layers = getattr(policy, "policies", [policy] * self.copies)
        periods = []
        for period in range(self.case.periods or 1):
            table = [Fraction(p) for layer in layers for p in layer.at(period).pair_probabilities]
            periods.append(tuple(p / sum(table[j] for j in self.choices[s]) for p, s in zip(table, self.owners)))
        return tuple(periods)

    def chain(self, weights):
        chain = [{} for _ in range(self.n)]
        for weight, pair_state, row in zip(weights, self.owners, self.rows):
            for target, p in row.items() if weight else ():
                chain[pair_state][target] = chain[pair_state].get(target, 0) + weight * p
        return chain

    def values(self, policy, name):
        """The quantity from each state. Under a total it may be infinite, or NaN if it has no value."""
        case, metric = self.case, self.metrics[name]
        if "sum" in name:
            parts = (self.values(policy, name.replace("sum", part)) for part in ("objective", "a"))
            return list(map(operator.add, *parts))
        discount = Fraction(case.discount_of(name))
        weights = policy[0]
        chain, reward = self.chain(weights), self.rewards(weights, name)
        if case.kind == "horizon":
            values = reward
            if len(policy) > 1:
                later = self.later.values(policy[1:], name)
                later = [v - 1 if head else v for v, head in zip(later, self.head_start(name))]
                values = [r + discount * sum(p * later[t] for t, p in row.items()) for r, row in zip(reward, chain)]
        elif case.kind == "discounted":
            values = eliminate(chain, reward, discount)
        else:
            reach, classes = closed_classes(chain)
            closed = set().union(*classes)
            cut = [{} if state in closed else row for state, row in enumerate(chain)]
            gains = {members: sum(p * reward[s] for s, p in shares(chain, members).items()) for members in classes}
            if case.kind == "average":
                return eliminate(cut, [sum(g for members, g in gains.items() if s in members) for s in range(self.n)])
            values = eliminate(cut, [0 if state in closed else r for state, r in enumerate(reward)])
            for members, gain in gains.items():
                if any(weights[i] and metric[i] for state in members for i in self.choices[state]):
                    endless = inf if gain > 0 else -inf if gain < 0 else nan
                    values = [value + endless if members <= reach[s] else value for s, value in enumerate(values)]
        return [value + 1 if head else value for value, head in zip(values, self.head_start(name))]

    def head_start(self, name):
        return [name == "chance" and state in self.case.event for state in range(self.n)]

    def rewards(self, weights, name):
        return [sum(weights[i] * self.metrics[name][i] for i in pairs if weights[i]) for pairs in self.choices]

    def measure(self, policy, name):
        return sum(p * value for p, value in zip(self.start, self.values(policy, name)) if p)

    def earned(self, policy, name):
        """What one of lpmdp's policies, of any kind, earns from the start."""
        parts = zip(policy.weights, policy.policies) if hasattr(policy, "weights") else [(1, policy)]
        parts = [(Fraction(weight), self.measure(self.weights(part), name)) for weight, part in parts]
        return sum(weight * value for weight, value in parts) / sum(weight for weight, _ in parts)

    def admitted(self, policy):
        """For each state, whether the criterion counts this policy from there."""
        if self.case.kind != "until":
            return [True] * self.n
        reach = closed_classes(self.chain(policy[0]))[0]
        hopeful = [any(target % self.case.n in self.case.goal for target in targets) for targets in reach]
        return [all(hopeful[target] for target in targets) for targets in reach]

    def loops(self, policy, states, names):
        """The rate of each quantity in each closed class of the policy among these states."""
        chain = self.chain(policy[0])
        for members in closed_classes(chain)[1]:
            if members <= states:
                share = shares(chain, members)
                played = [(i, share[state]) for state in members for i in self.choices[state] if policy[0][i]]
                yield tuple(sum(p * self.metrics[name][i] for i, p in played) for name in names)

    def usable(self, sources, names=()):
        """The states that can be visited from the sources by a policy that counts and keeps these totals finite."""
        safe = set()
        for policy in self.policies():
            totals = zip(self.admitted(policy), *(self.values(policy, name) for name in names))
            safe |= {state for state, (fine, *values) in enumerate(totals) if fine and all(map(isfinite, values))}
        seen = set(sources)
        for _ in range(self.n):
            seen |= {t for s in seen for i in self.choices[s] if self.rows[i].keys() <= safe for t in self.rows[i]}
        return seen & safe

    def optimal_values(self):
        """The best of the signed objective from each state, over the policies for which it has a value."""
        case, best = self.case, [-inf] * self.n
        for policy in self.policies():
            values, admitted = self.values(policy, case.objective), self.admitted(policy)
            best = [max(b, case.sign * v) if fine and v == v else b for b, v, fine in zip(best, values, admitted)]
        if case.kind == "until":  # a loop that pays can be taken as often as one likes before going on
            for state in (state for state in range(case.n) if best[state] > -inf):
                usable = self.usable([state])
                if any(case.sign * r > 0 for p in self.policies() for (r,) in self.loops(p, usable, [case.objective])):
                    best[state] = inf
        return best[: case.n]

    def points(self, names):
        """The distinct finite totals of the deterministic policies that the criterion counts."""
        counted = (p for p in self.policies() if all(fine or not s for fine, s in zip(self.admitted(p), self.start)))
        totals = {tuple(self.measure(policy, name) for name in names) for policy in counted}
        return sorted(point for point in totals if all(map(isfinite, point)))

    def occupancy(self, policy):
        """The flow through each pair, period after period."""
        case, flows, here = self.case, [], self.start
        discount, chain = Fraction(case.discount_of("a label")), self.chain(policy[0])
        if case.kind == "horizon":
            now = self
            for weights in policy:
                flows += [here[state] * weight for state, weight in zip(self.owners, weights)]
                chain, now = now.chain(weights), now.later
                here = [discount * sum(p * row.get(t, 0) for p, row in zip(here, chain)) for t in range(self.n)]
            return flows
        classes = set() if case.kind == "discounted" else closed_classes(chain)[1]
        closed = set().union(*classes)
        arrivals = [{s: row[t] for s, row in enumerate(chain) if t in row and s not in closed} for t in range(self.n)]
        visits = eliminate(arrivals, self.start, discount)
        if case.kind == "average":
            masses = {members: sum(visits[state] for state in members) for members in classes}
            visits = [sum(m * shares(chain, c).get(s, 0) for c, m in masses.items()) for s in range(self.n)]
        return [visits[state] * weight for state, weight in zip(self.owners, policy[0])]

    def optimum(self, ease=0, strict=lambda *limit: False):
        """The best signed objective of any blend of policies, with the bounds eased by a share of their size.

        The limits for which ``strict`` holds are not eased.
        ``None`` if no blend meets the limits. Under a total, loops are counted even if the limits bar the way to them,
        unless one that leaves no room does.
        """
        case = self.case
        names = [case.objective, *(name for name, _, _ in case.limits)]
        columns = [(point, 1) for point in self.points(names)]
        if case.kind in ("total", "until"):
            usable = self.usable([state for state, p in enumerate(self.start) if p], names)
            if strict_limits := [limit for limit in case.limits if case.leaves_no_room(*limit)]:
                keeping = (p for p in self.policies() if all(self.measure(p, q) == b for q, _, b in strict_limits))
                reaches = (closed_classes(self.chain(policy[0]))[0] for policy in keeping)
                usable &= {t for reach in reaches for state, p in enumerate(self.start) if p for t in reach[state]}
            columns += [(rates, 0) for rates in {r for p in self.policies() for r in self.loops(p, usable, names)}]
        rows = [([one for _, one in columns], 1), ([-one for _, one in columns], -1)]
        for k, (name, how, bound) in enumerate(case.limits, 1):
            for side in {"<=": [1], ">=": [-1], "==": [1, -1]}[how]:
                right = side * Fraction(bound) + (not strict(name, how, bound)) * Fraction(ease) * abs(Fraction(bound))
                rows.append(([side * totals[k] for totals, _ in columns], right))
        return simplex([case.sign * totals[0] for totals, _ in columns], rows)


def eliminate(chain, reward, discount=1):
    """Solves v = reward + discount * chain v."""
    rows, reward = [{t: discount * p for t, p in row.items()} for row in chain], list(map(Fraction, reward))
    for state, row in enumerate(rows):
        leave = 1 - row.pop(state, 0)
        reward[state] /= leave
        for target in row:
            row[target] /= leave
        for other, entries in enumerate(rows):
            if p := entries.pop(state, 0):
                reward[other] += p * reward[state]
                for target, q in row.items():
                    entries[target] = entries.get(target, 0) + p * q
    return reward


def closed_classes(chain):
    """The states that each state reaches, and the classes that the chain never leaves."""
    reach = [{state, *row} for state, row in enumerate(chain)]
    for middle, state in product(range(len(chain)), repeat=2):
        if middle in reach[state]:
            reach[state] |= reach[middle]
    closed = (s for s, row in enumerate(chain) if row and all(s in reach[target] for target in reach[s]))
    return reach, {frozenset(reach[state]) for state in closed}


def shares(chain, members):
    """The stationary distribution of a closed class, from the visits between returns to one of its states."""
    home = min(members)
    arrivals = [
        {s: chain[s][t] for s in members if t in chain[s]} if t in members - {home} else {} for t in range(len(chain))
    ]
    visits = eliminate(arrivals, [state == home for state in range(len(chain))])
    return {state: visits[state] / sum(visits) for state in members}


def simplex(gains, rows):
    """Maximises gains.x over x >= 0 with row.x <= right, by Bland's rule. None if infeasible, inf if unbounded."""
    n, m = len(gains), len(rows)
    table = [
        [*map(Fraction, row), *(Fraction(i == k) for i in range(m)), Fraction(right)]
        for k, (row, right) in enumerate(rows)
    ]
    table.append([*(-Fraction(gain) for gain in gains), *[Fraction(0)] * (m + 1)])
    basis = list(range(n, n + m))

    def pivot(i, j):
        table[i] = [entry / table[i][j] for entry in table[i]]
        for k, row in enumerate(table):
            if k != i and row[j]:
                table[k] = [entry - row[j] * own for entry, own in zip(row, table[i])]
        basis[i] = j

    while short := [i for i in range(m) if table[i][-1] < 0]:
        i = min(short, key=basis.__getitem__)
        if (j := next((j for j in range(n + m) if table[i][j] < 0), None)) is None:
            return None
        pivot(i, j)
    while (j := next((j for j in range(n + m) if table[m][j] < 0), None)) is not None:
        if not (blocking := [i for i in range(m) if table[i][j] > 0]):
            return inf
        pivot(min(blocking, key=lambda i: (table[i][-1] / table[i][j], basis[i])), j)
    return table[m][-1]


def random_case(seed, kind, limits=0, extreme=False, by_period=False):
    """A small model that is likely to be multichain, periodic, tied and full of zero loops.

    An extreme one has probabilities down to 1e-15, rewards over 30 orders of magnitude and discounts up to 1 - 1e-9.
    ``by_period`` gives a horizon transitions by period, a discount for each metric, or both.
    """
    rng = random.Random(f"{seed} {kind} {limits} {extreme}")
    with_event = kind in ("horizon", "total", "until") and rng.random() < 0.25
    n = rng.randint(2, 3) if with_event or kind == "horizon" else rng.randint(1, 5)
    periods = 0 if kind != "horizon" else 2 if with_event else rng.randint(1, 3)
    n = 2 if with_event and periods else n
    ended = {n - 1} if n > 1 and rng.random() < (0.6 if kind == "total" else 0.2) else set()
    owners = [
        s
        for s in range(n)
        for _ in range(1 if s in ended else rng.choice([1, 2, 2] + [3] * (n < 4 and not periods and not with_event)))
    ]

    def row():
        targets = rng.sample(range(n), min(n, rng.choice([1, 1, 2, 2, 3])))
        weights = [
            10.0 ** -rng.randint(3, 15) if extreme and rng.random() < 0.3 else rng.randint(1, 4) for _ in targets
        ]
        return {target: weight / sum(weights) for target, weight in zip(targets, weights)}

    def metric(signs):
        whole, unit, wild = rng.random() < 0.7, 10.0 ** rng.randint(-15, 15) if extreme else 1, rng.random() < 0.3
        sizes = (rng.randint(1, 3) if whole else rng.random() for _ in owners)
        units = (10.0 ** rng.randint(-15, 15) if extreme and wild else unit for _ in owners)
        return [size * scale * rng.choice(signs) for size, scale in zip(sizes, units)]

    rows = [{} if state in ended else row() for state in owners]
    sign = rng.choice([1, -1])
    mostly_costs = [-sign, -sign, 0] if kind in ("total", "until") and rng.random() < 0.6 else [1, -1, 0]
    metrics = {"objective": metric(mostly_costs), "a": metric([1, 1, 0]), "b": metric(rng.choice([[1, 0], [1, -1, 0]]))}
    weights = [rng.randint(0, 2) for _ in range(n)] if rng.random() < 0.4 else [0] * n
    weights[0] += 1
    discounts = [0.0, 0.5, 0.9, 0.99] + [0.99999, 1 - 1e-7, 1 - 1e-9] * extreme
    case = Case(kind, owners, rows, metrics, [weight / sum(weights) for weight in weights], sign=sign, periods=periods)
    case.discount = rng.choice(discounts) if kind == "discounted" else rng.choice([1.0, 0.5]) if periods else 1.0
    case.goal = frozenset({n - 1} if kind == "until" else ())
    case.event = frozenset({rng.randrange(n)} if with_event else ())
    if by_period and (own_discounts := rng.random() < 0.5):
        case.discount = {name: rng.choice([0.0, 0.5, 0.5, 0.9, 0.97, 1.0]) for name in rng.sample(sorted(metrics), 2)}
        if rng.random() < 0.6:  # a sum is taken as rounded, so its terms must not cancel
            case.objective, metrics["objective"] = "sum", list(map(abs, metrics["objective"]))
    if by_period and (not own_discounts or rng.random() < 0.6):
        for _ in range(max(periods - 1, 1) + (rng.random() < 0.2)):  # the model may outlast the horizon
            case.later_rows.append(rows if rng.random() < 0.15 else [old and row() for old in rows])
    names = ["chance"] * with_event + ["a", "b"]
    if with_event and (not limits or rng.random() < 0.4):
        case.objective = names.pop(0)
    names = [names[k % len(names)] for k in range(limits)]
    points = case.exact.points(names) if limits else []
    first, second, share = *rng.choices(points or [[1] * limits], k=2), Fraction(rng.choice([0, 1, 2, 3]), 4)
    bounds = [float(a + share * (b - a)) * rng.choice([1, 1, 1, 1, 0.5, 0]) for a, b in zip(first, second)]
    relations = rng.choices(["<=", "<=", "<=", ">=", "=="], k=limits)
    case.limits = list(zip(names, relations, bounds))
    return case
