"""Small fleets, and the same as one joint model."""

from functools import reduce
from itertools import product

import numpy as np
import pandas as pd

from lpmdp import MDP


def kind(seed, states=3, actions=3):
    """The first action spends nothing."""
    rng = np.random.default_rng(seed)
    spend, crew = rng.integers(1, 6, (2, states, actions)) * (np.arange(actions) > 0)
    metrics = {"reward": rng.random((states, actions)) + 0.3 * spend, "spend": spend, "crew": crew}
    P = rng.dirichlet(np.ones(states), (states, actions))
    return MDP.from_arrays(P, metrics=metrics, labels={"worn": [states - 1]}, action_axis=1)


def mixed(seed, units, sized=True):
    """Two kinds with different numbers of states and actions, and a table of units."""
    rng = np.random.default_rng(seed)
    models = {"a": kind(seed), "b": kind(seed + 100, 2, 2)}
    table = pd.DataFrame({"id": range(units), "model": rng.choice(["a", "b"], units), "state": rng.choice(2, units)})
    return models, table.assign(size=rng.uniform(0.5, 2, units).round(2) if sized else 1.0)


def amounts(models, work, metric):
    """What each row of an allocation adds to a metric."""
    rows = zip(work["model"], work["state"], work["action"])
    each = [models[model].metrics[metric][list(models[model].pairs).index(tuple(pair))] for model, *pair in rows]
    return each * work.get("size", 1) * work.get("count", np.ones(len(work)))


def joint(models, units, budget):
    """A state for each combination, with the combinations of actions that spend at most the budget."""
    own = [models[name] for name in units["model"]]
    states, rows, pairs, rewards = list(product(*(mdp.states for mdp in own))), [], [], []
    for s, state in enumerate(states):
        for a, action in enumerate(product(*(mdp.actions for mdp in own))):
            places = [at * mdp.n_actions + does for mdp, at, does in zip(own, state, action)]
            spend, reward = (
                units["size"] @ [mdp.metrics[name][k] for mdp, k in zip(own, places)] for name in ("spend", "reward")
            )
            if spend <= budget:
                rows.append(reduce(np.kron, (mdp.transitions.toarray()[k] for mdp, k in zip(own, places))))
                pairs.append((s, a))
                rewards.append(reward)
    actions = list(product(*(mdp.actions for mdp in own)))
    return MDP.from_pairs(rows, *zip(*pairs), rewards, states=states, actions=actions, start={tuple(units["state"]): 1})
