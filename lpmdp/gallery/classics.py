"""Textbook models, each of any size."""

import math
from collections.abc import Sequence

import numpy as np

from lpmdp.errors import ModelError
from lpmdp.gallery.parts import check_count, check_probability, ragged, tabulated
from lpmdp.model import MDP
from lpmdp.model.metrics import ByNextState


def forest(ages: int = 3, *, fire: float = 0.1, old_reward: float = 4.0, timber_reward: float = 2.0) -> MDP:
    """Each year, ``"wait"`` for a stand of trees to age, or ``"cut"`` it. A fire also sets its age back to 0.

    In the oldest class waiting earns ``old_reward`` and cutting ``timber_reward``. In any other class but the
    youngest, cutting earns 1.
    """
    check_count(2, ages=ages)
    check_probability(fire=fire)
    age, cut = ragged(np.full(ages, 2))
    targets = np.column_stack([np.minimum(age + 1, ages - 1) * (1 - cut), np.zeros_like(age)])
    reward = np.where(age == ages - 1, np.where(cut, timber_reward, old_reward), cut * (age > 0))
    return tabulated(
        age,
        cut,
        targets,
        [1 - fire, fire],
        states=range(ages),
        actions=["wait", "cut"],
        metrics={"reward": reward},
        start=0,
    )


def maintenance(levels: int = 10, *, wear: float = 0.3, service_cost: float = 6.0, replace_cost: float = 25.0) -> MDP:
    """A machine that wears from level 0 towards the last, which is labelled ``"broken"``.

    To ``"run"`` costs up to 10 a period as wear grows. It adds a level with probability ``wear``, and a worn machine
    may also break at once. A ``"service"`` halves the level and takes the whole period; to ``"replace"`` takes a
    quarter of it, and is all that a broken machine allows. The metrics are ``"cost"`` and ``"downtime"``.
    """
    check_count(2, levels=levels)
    check_probability(wear=wear)
    level, action = ragged(np.append(np.full(levels - 1, 3), 1))
    action[-1] = 2
    worn = level / (levels - 1)
    after = np.choose(action, [level, level // 2, 0])
    breaks = 0.2 * worn**2 * (action == 0)
    ages = (1 - breaks) * wear * (action == 0)
    return tabulated(
        level,
        action,
        np.column_stack([after, after + 1, np.full_like(level, levels - 1)]),
        np.column_stack([(1 - breaks) * (1 - wear * (action == 0)), ages, breaks]),
        states=range(levels),
        actions=["run", "service", "replace"],
        metrics={
            "cost": np.choose(action, [10 * worn, service_cost, replace_cost]),
            "downtime": np.choose(action, [0.0, 1.0, 0.25]) + 0.75 * (level == levels - 1),
        },
        labels={"broken": levels - 1},
        start=0,
    )


def inventory(
    capacity: int = 20,
    *,
    demand: float | Sequence[float] = 4.0,
    max_order: int | None = None,
    price: float = 8.0,
    unit_cost: float = 2.0,
    order_cost: float = 4.0,
    holding_cost: float = 1.0,
) -> MDP:
    """A shop that starts empty. The state is its stock, and the action is an order that arrives at once.

    Demand that the shelf cannot meet is lost. The metrics are ``"reward"``, the profit after paying to hold all that
    is on the shelf once the order is in; ``"stockout"``, which is 1 if someone is turned away; and
    ``"lost_sales"``.

    Parameters
    ----------
    demand
        The mean of a Poisson demand, or the probabilities of 0, 1, 2 and so on.
    max_order
        The largest order; by default, what fills the shelf.
    """
    largest = capacity if max_order is None else max_order
    check_count(1, capacity=capacity, max_order=largest)
    chances = np.asarray(demand, float)
    if chances.ndim == 0:
        chances = _poisson(float(chances))
    if chances.ndim != 1 or not len(chances):
        raise ModelError(f"demand is {demand!r}. Give a mean, or the probabilities of 0, 1, 2 and so on.")
    stock, order = ragged(np.minimum(capacity - np.arange(capacity + 1), largest) + 1)
    shelf, wanted = stock + order, np.arange(len(chances))
    left = np.arange(capacity + 1)[:, None] - wanted
    lost = np.maximum(-left, 0.0)[shelf]
    outlay = unit_cost * order + order_cost * (order > 0) + holding_cost * shelf
    return tabulated(
        stock,
        order,
        np.maximum(left, 0).astype(np.int32)[shelf],
        chances,
        states=range(capacity + 1),
        actions=range(min(largest, capacity) + 1),
        metrics={"reward": price * (wanted - lost) - outlay[:, None], "stockout": lost > 0, "lost_sales": lost},
        start=0,
    )


def _poisson(mean: float) -> np.ndarray:
    if not 0 < mean < math.inf:
        raise ModelError(f"The mean demand is {mean!r}. Give a positive number.")
    counts = range(math.ceil(mean + 9 * math.sqrt(mean) + 10))  # what lies beyond is less than rounding
    return np.array([math.exp(count * math.log(mean) - mean - math.lgamma(count + 1)) for count in counts])


def queue(
    capacity: int = 20,
    *,
    arrival: float = 0.3,
    service: Sequence[float] = (0.2, 0.4, 0.6),
    effort_cost: float = 20.0,
) -> MDP:
    """A queue that starts empty, in which each period brings at most one arrival or one departure.

    The action is the number of a rate in ``service``. The metrics are ``"length"``; ``"effort"``, the square of the
    rate; ``"cost"``, which is length plus ``effort_cost`` times effort; and ``"overflow"``, which is 1 if an arrival is
    lost because the queue is ``"full"``.
    """
    check_count(1, capacity=capacity, service=len(service))
    check_probability(arrival=arrival)
    for rate in service:
        check_probability(1 - arrival + 1e-12, service=rate)
    length, speed = ragged(np.full(capacity + 1, len(service)))
    rates = np.asarray(service, float)[speed]
    return tabulated(
        length,
        speed,
        np.column_stack([np.maximum(length - 1, 0), length, np.minimum(length + 1, capacity)]),
        np.column_stack([rates, np.maximum(1 - arrival - rates, 0), np.full(len(rates), arrival)]),
        states=range(capacity + 1),
        actions=range(len(service)),
        metrics={
            "cost": length + effort_cost * rates**2,
            "length": length,
            "effort": rates**2,
            "overflow": np.outer(length == capacity, [False, False, True]),
        },
        labels={"full": capacity},
        start=0,
    )


def gambler(goal: int = 100, *, heads: float = 0.4) -> MDP:
    """A gambler who starts with half of ``goal`` and stakes whole sums on a coin, until ``"won"`` or ``"ruined"``.

    The reward is 1 on reaching the goal, so its total is the chance of winning. The metric ``"bets"`` counts tosses.
    """
    check_count(2, goal=goal)
    check_probability(heads=heads)
    capital, action = ragged(np.minimum(np.arange(goal + 1), np.arange(goal, -1, -1)))
    stake = action + 1
    return tabulated(
        capital,
        action,
        np.column_stack([capital - stake, capital + stake]),
        [1 - heads, heads],
        states=range(goal + 1),
        actions=range(1, goal // 2 + 1),
        metrics={"reward": ByNextState(np.arange(goal + 1) == goal), "bets": 1},
        labels={"won": goal, "ruined": 0},
        terminal={0, goal},
        start=goal // 2,
    )


def garnet(states: int = 100, actions: int = 4, branching: int | None = None, *, seed: int = 0) -> MDP:
    """A random model in which each pair leads to ``branching`` different states, by default 5 or all there are.

    The metrics ``"reward"`` and ``"cost"`` are uniform from 0 to 1, and the start is uniform.
    """
    check_count(1, states=states, actions=actions)
    branching = min(states, 5) if branching is None else branching
    check_count(1, branching=branching)
    check_count(branching, states=states)
    random = np.random.default_rng(seed)
    state, action = ragged(np.full(states, actions))
    # Sorted draws, each moved up by its rank, are all different.
    draws = random.integers(states - branching + 1, size=(len(state), branching), dtype=np.int32)
    draws.sort(axis=1)
    draws += np.arange(branching, dtype=np.int32)
    return tabulated(
        state,
        action,
        draws,
        random.dirichlet(np.ones(branching), len(state)),
        states=range(states),
        actions=range(actions),
        metrics={"reward": random.random(len(state)), "cost": random.random(len(state))},
        start=np.full(states, 1 / states),
    )
