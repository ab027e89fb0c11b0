"""A road network of many kinds, its whole LP by hand, and bandit arms."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.optimize import linprog

from lpmdp import MDP, Average, Discounted, gittins_index, whittle_index

GRADES = 10
TREATMENTS = {
    "nothing": (0, 0, 0),
    "seal": (1, 25, 3),
    "overlay": (4, 120, 4),
    "rebuild": (9, 380, 5),
}  # gain, cost, crew


def network(kinds, segments, seed):
    """The models and the table of segments, each with its own length."""
    rng, grades, (gain, price, crew) = (
        np.random.default_rng(seed),
        np.arange(GRADES),
        np.array([*TREATMENTS.values()]).T,
    )
    treated, models = np.maximum(grades[:, None] - gain, 0), {}
    for kind in range(kinds):
        wear = rng.uniform(0.1, 0.5) * np.where(gain == 1, 0.5, 1)[:, None]
        P = (1 - wear) * np.eye(GRADES)[treated] + wear * np.eye(GRADES)[np.minimum(treated + 1, GRADES - 1)]
        spend = rng.uniform(0.7, 1.8) * np.outer(1 + grades / 15, price)
        cost = spend + rng.lognormal(0.5, 0.5) * grades[:, None] ** 2
        metrics = {"cost": cost, "spend": spend, "crew": np.tile(crew, (GRADES, 1))}
        models[kind] = MDP.from_arrays(P, metrics=metrics, actions=list(TREATMENTS))
    columns = (
        rng.integers(kinds, size=segments),
        rng.binomial(GRADES - 1, 0.4, segments),
        rng.lognormal(0, 0.5, segments),
    )
    return models, pd.DataFrame(dict(zip(["model", "state", "size"], columns)))


def whole_lp(models, units, horizon, bounds):
    """The least cost, from SciPy's HiGHS on the flows of all kinds and periods."""
    P, every = sp.block_diag([mdp.transitions for mdp in models.values()]), sp.eye(horizon.periods)
    cost, *used = (np.concatenate([mdp.metrics[name] for mdp in models.values()]) for name in ("cost", *bounds))
    leaving = sp.kron(sp.eye(P.shape[1]), np.ones((1, len(TREATMENTS))))
    balance = sp.kron(every, leaving) - sp.kron(sp.eye(horizon.periods, k=-1), P.T)
    start = np.bincount(GRADES * units["model"] + units["state"], units["size"], balance.shape[0])
    costs = np.kron(horizon.discount ** np.arange(horizon.periods), cost)
    return linprog(costs, sp.kron(every, used), [*bounds.values()] * horizon.periods, balance, start).fun


def index_jobs(n_states, seed):
    """Each question's name on a dense random arm, with a call for lpmdp and one for markovianbandit."""
    from markovianbandit import rested_bandit_from_P1_R1, restless_bandit_from_P0P1_R0R1

    rng = np.random.default_rng(seed)
    P, R = rng.dirichlet(np.ones(n_states), (n_states, 2)), rng.random((n_states, 2))
    for criterion in (Discounted(0.95), Average()):
        yield (
            f"Whittle, {criterion}",
            lambda c=criterion: whittle_index(MDP.from_arrays(P, R, action_axis=1), c, 1),
            lambda c=criterion: restless_bandit_from_P0P1_R0R1(P[:, 0], P[:, 1], *R.T).whittle_indices(
                discount=c.common_discount
            ),
        )
    yield (
        "Gittins, Discounted(0.95)",
        lambda: gittins_index(MDP.from_arrays(P[:, 1:], R[:, 1], action_axis=1), Discounted(0.95)),
        lambda: rested_bandit_from_P1_R1(P[:, 1], R[:, 1]).gittins_indices(discount=0.95),
    )
