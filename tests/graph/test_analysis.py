"""The graph's searches, interpreted and compiled, against brute force and SciPy."""

from itertools import combinations

import numpy as np
import pytest
from models import ragged
from scipy.sparse.csgraph import connected_components

from lpmdp import gallery
from lpmdp.backends import size
from lpmdp.backends.jit import Kernel
from lpmdp.graph.analysis import Graph


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_end_components_against_brute_force(monkeypatch, seed, compiled):
    monkeypatch.setattr(size, "SMALL_STATES", 0 if compiled else 1000)
    monkeypatch.setattr(Kernel, "interpreted_seconds", -np.inf)
    dynamics = ragged(seed, 7, 0.6)
    edges, expected = dynamics.matrix.toarray() > 0, np.zeros(dynamics.n_pairs, bool)
    for members in (list(subset) for count in range(1, 8) for subset in combinations(range(7), count)):
        inside = (
            np.isin(dynamics.pair_state, members) & edges.any(axis=1) & ~np.delete(edges, members, axis=1).any(axis=1)
        )
        graph = np.array([edges[inside & (dynamics.pair_state == state)].any(axis=0)[members] for state in members])
        if graph.any(axis=1).all() and connected_components(graph, connection="strong")[0] == 1:
            expected |= inside
    assert (Graph(dynamics).end_components()[1] == expected).all()


def test_components_follow_their_successors():
    dynamics = gallery.garnet(3000, 1, 2, seed=0).dynamics
    component, entries = Graph(dynamics).components(), dynamics.matrix.tocoo()
    assert component.max() + 1 == connected_components(dynamics.matrix, connection="strong")[0]
    assert (component[entries.col] <= component[entries.row]).all()
