"""Everyday models from ten trades. Each function takes about how many states to make, and a random generator.

Every step costs something, and the goal can be reached surely, so each model makes sense under all four criteria.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp


class Model(NamedTuple):
    """Row i of ``P`` belongs to action ``a[i]`` in state ``s[i]``. ``far`` is the start if the goal must be reached."""

    P: sp.csr_array
    s: np.ndarray
    a: np.ndarray
    cost: np.ndarray
    usage: np.ndarray
    goal: list
    start: int
    far: int


class Lattice:
    """States that are tuples of whole numbers, with the same actions in each."""

    def __init__(self, shape, n_actions):
        self.shape, self.n = shape, int(np.prod(shape))
        self.s, self.a = np.divmod(np.arange(self.n * n_actions), n_actions)
        self.variables = np.unravel_index(self.s, shape)

    def state(self, *variables):
        return np.ravel_multi_index(variables, self.shape, mode="clip")

    def model(self, outcomes, cost, usage, goal, start, far):
        """``outcomes`` lists each probability with the variables that follow. ``goal`` is a mask over the pairs."""
        pairs = np.arange(len(self.s))
        chances = np.concatenate([np.broadcast_to(chance, len(pairs)) for chance, _ in outcomes])
        targets = np.concatenate([np.broadcast_to(self.state(*after), len(pairs)) for _, after in outcomes])
        P = sp.csr_array((chances, (np.tile(pairs, len(outcomes)), targets)), (len(pairs), self.n))
        P.eliminate_zeros()
        goals = np.unique(self.s[goal]).tolist()
        return Model(P, self.s, self.a, 1.0 * cost, 1.0 * usage, goals, int(self.state(*start)), int(self.state(*far)))


def reservoir(n, rng):
    """Release water for a town, through dry and wet spells."""
    space = Lattice((top := n // 4, 4), 5)
    (level, weather), stays = space.variables, rng.uniform(0.8, 0.9)
    released = np.minimum(space.a, level)
    spells = [(stays, weather), ((1 - stays) / 2, weather - 1), ((1 - stays) / 2, weather + 1)]
    outcomes = [(p / 2, (level - released + weather + rain, spell)) for p, spell in spells for rain in (0, 1)]
    cost = 0.1 + (3 - np.minimum(released, 3)) ** 2 + 5 * (level / top) ** 4
    return space.model(outcomes, cost, (1 - level / top) ** 2, level == top - 1, (top // 2, 1), (top // 2, 1))


def battery(n, rng):
    """Charge when power is cheap, at the price of wear."""
    space = Lattice((full := n // 20, 20), 3)
    (charge, price), pull = space.variables, rng.uniform(0.1, 0.2)
    moved = np.clip(charge + space.a - 1, 0, full - 1) - charge
    rises = 0.3 + pull * (1 - price / 9.5)
    outcomes = [(rises, (charge + moved, price + 1)), (0.6 - rises, (charge + moved, price - 1))]
    outcomes.append((0.4, (charge + moved, price)))
    cost = (1 + price) * (1.1 + np.where(moved > 0, 1.05, 1.0) * moved)
    return space.model(outcomes, cost, np.abs(moved), charge == full - 1, (0, 10), (0, 10))


def fishery(n, rng):
    """Harvest a stock that grows logistically, in good and bad years."""
    space = Lattice((n,), 5)
    stock = (space.variables[0] + 1) / n
    left, rate = stock * (1 - 0.1 * space.a), rng.uniform(0.4, 0.6)
    outcomes = []
    for chance, year in ((0.25, 0.8), (0.5, 1.0), (0.25, 1.2)):
        below, part = np.divmod(n * year * (left + rate * left * (1 - left)) - 1, 1)
        outcomes += [(chance * (1 - part), (below.astype(int),)), (chance * part, (below.astype(int) + 1,))]
    return space.model(outcomes, 1 - (stock - left), (1 - stock) ** 2, stock > 0.9, (n // 3,), (n // 20,))


def epidemic(n, rng):
    """Choose how strictly to limit contacts. Immunity wanes, and cases are imported."""
    side = round(n**0.5)
    space = Lattice((side, side), 3)
    well, ill = space.variables
    caught = rng.uniform(0.4, 0.5) * (1 - 0.35 * space.a) * well / side * (ill + 0.2) / side
    cured, waned = 0.2 * ill / side, 0.05 * (1 - well / side)
    outcomes = [(caught, (well - 1, ill + 1)), (cured, (well, ill - 1)), (waned, (well + 1, ill))]
    outcomes.append((1 - caught - cured - waned, (well, ill)))
    first = side - 1, side // 10
    return space.model(outcomes, 0.01 + ill / side + 0.05 * space.a, space.a**2, ill == 0, first, first)


def screening(n, rng):
    """Test for a disease that advances in stages with age. A new patient follows each death."""
    space = Lattice((oldest := n // 10, 10), 3)
    age, stage = space.variables
    found = np.array([0.0, 0.4, 0.9])[space.a] * (stage > 0)
    dies = np.where(age == oldest - 1, 1.0, (0.5 + 5 * (stage / 9) ** 2) / oldest)
    advances = rng.uniform(0.02, 0.04) * (1 + age / oldest) * (1 + 2 * (stage > 0))
    lives = 1 - dies
    outcomes = [(dies, (0, 0)), (lives * found, (age + 1, 0)), (lives * (1 - found) * advances, (age + 1, stage + 1))]
    outcomes.append((lives * (1 - found) * (1 - advances), (age + 1, stage)))
    return space.model(outcomes, 0.1 + stage**2 / 10 + 0.1 * space.a, space.a**2, age == oldest - 1, (0, 0), (0, 0))


def collections(n, rng):
    """Remind or call a debtor, whose balance and arrears move by the month."""
    space = Lattice((most := n // 8, 8), 4)
    balance, arrears = space.variables
    pays = rng.uniform(0.35, 0.45) + 0.15 * space.a - 0.03 * arrears
    outcomes = [(0.7 * pays, (balance - 2, arrears - 1)), (0.3 * pays, (balance - 5, 0))]
    outcomes += [(0.6 * (1 - pays), (balance + 1, arrears + 1)), (0.4 * (1 - pays), (balance + 3, arrears))]
    cost = 0.05 + balance / most * (1 + arrears) + 0.02 * space.a
    return space.model(outcomes, cost, space.a**1.5, balance == 0, (most // 4, 0), (most // 2, 3))


def freshness(n, rng):
    """Two sensors share a fading channel, and their information ages."""
    side = round((n / 2) ** 0.5)
    space = Lattice((side, side, 2), 3)
    first, second, channel = space.variables
    arrives = np.where(channel == 1, rng.uniform(0.7, 0.9), 0.2) * (space.a > 0)
    fresh = np.where(space.a == 1, 0, first + 1), np.where(space.a == 2, 0, second + 1)
    outcomes = []
    for chance, after in ((0.9, channel), (0.1, 1 - channel)):
        outcomes += [(chance * arrives, (*fresh, after)), (chance * (1 - arrives), (first + 1, second + 1, after))]
    stale = side - 1, side - 1, 0
    return space.model(outcomes, 1 + first + 2 * second, space.a > 0, first + second == 1, (0, 1, 0), stale)


def forest(n, rng):
    """Wait, spray or fell a stand that grows, and that pests and fire threaten."""
    space = Lattice((mature := n // 5, 5), 3)
    size, pests = space.variables
    reset = np.where(space.a == 2, 1.0, (0.5 + pests) / mature)
    spreads, grown = rng.uniform(0.05, 0.15), size + 1 + (pests == 0)
    calmer = np.where(space.a == 1, 0, pests)
    outcomes = [(reset, (0, 0)), ((1 - reset) * spreads, (grown, calmer + 1))]
    outcomes.append(((1 - reset) * (1 - spreads), (grown, calmer)))
    cost = 2 - (size / mature) ** 0.5 + 0.1 * pests + 0.3 * (space.a == 1) + 5 * (space.a == 2)
    return space.model(outcomes, cost, space.a == 1, size >= mature // 2, (0, 0), (0, 0))


def seats(n, rng):
    """Price the seats of a flight as it draws near. The next flight follows."""
    side = round((n / 3) ** 0.5)
    space = Lattice((3 * side, side), 5)
    day, left = space.variables
    gone, fare = day == 3 * side - 1, 1 + 0.5 * space.a
    sells = rng.uniform(0.8, 0.9) * np.exp(-0.4 * space.a * (1.2 - day / (3 * side))) * (left > 0) * ~gone
    outcomes = [(1.0 * gone, (0, side - 1)), (sells, (day + 1, left - 1)), ((1 - sells) * ~gone, (day + 1, left))]
    return space.model(outcomes, 3 - fare * sells, left * gone + 0.01 * fare, gone, (0, side - 1), (0, side - 1))


def wards(n, rng):
    """Send each arrival to one of three wards, or away."""
    beds = round(n ** (1 / 3))
    space = Lattice((beds,) * 3, 4)
    used, arrives = np.array(space.variables), rng.uniform(0.3, 0.4)
    outcomes = [(arrives, tuple(used + (space.a == np.arange(3)[:, None])))]
    leaving = np.array([0.25, 0.2, 0.15])[:, None] * used / beds
    outcomes += [(leaving[ward], tuple(used - np.eye(3, dtype=int)[ward][:, None])) for ward in range(3)]
    outcomes.append((1 - arrives - leaving.sum(axis=0), tuple(used)))
    cost = 0.1 + ((used / beds) ** 3).sum(axis=0) + 0.3 * (space.a == 3)
    return space.model(outcomes, cost, space.a == 3, used.sum(axis=0) == 0, (0, 0, 0), (beds // 2,) * 3)


MODELS = {
    make.__name__: make
    for make in (reservoir, battery, fishery, epidemic, screening, collections, freshness, forest, seats, wards)
}
