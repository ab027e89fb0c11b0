import numpy as np
import pytest
from models import best_values, described
from scipy.stats import poisson

from lpmdp import gallery
from lpmdp.errors import ModelError
from lpmdp.model import MDP


def test_the_default_grid():
    grid = gallery.gridworld()
    assert round(best_values(grid, 0.95)[grid.state_index((3, 0))], 3) == 0.703 and grid.start[12] == 1
    assert described(grid)["labels"] == {"goal": {(0, 3)}, "pit": {(1, 3)}}


def test_the_textbook_grid_with_a_wall():
    """Russell and Norvig's utilities, which count the step's cost in every cell but the last."""
    grid = gallery.gridworld("...G\n.#.P\nS...", step_reward=-0.04)
    values = best_values(grid, 1)[~grid.terminal].round(3).tolist()
    assert values == [0.812, 0.868, 0.918, 0.762, 0.660, 0.705, 0.655, 0.611, 0.388]


def test_forest():
    """Waiting is best, so v2 = 4 + v1, v1 = g (0.1 v0 + 0.9 v2) and v0 = g (0.1 v0 + 0.9 v1)."""
    assert best_values(gallery.forest(), 0.9) == pytest.approx([26.244, 29.484, 33.484])


def test_the_gambler_plays_boldly():
    assert best_values(gallery.gambler(), 1, sweeps=200)[[25, 50, 75]] == pytest.approx([0.16, 0.4, 0.64])


def test_inventory_against_its_description():
    def step(stock, order):
        shelf = stock + order
        for wanted, p in enumerate(poisson.pmf(range(50), 2.5)):
            profit = 8 * min(wanted, shelf) - 2 * order - 4 * (order > 0) - shelf
            lost = max(wanted - shelf, 0)
            yield p, max(shelf - wanted, 0), {"reward": profit, "stockout": lost > 0, "lost_sales": lost}

    shop = gallery.inventory(6, demand=2.5, max_order=4)
    twin = MDP.from_function(step, actions=lambda stock: range(min(6 - stock, 4) + 1), states=range(7))
    assert shop.pairs == twin.pairs and shop.transitions.toarray() == pytest.approx(twin.transitions.toarray())
    for name, values in twin.metrics.items():
        assert shop.metrics[name] == pytest.approx(values)


def test_a_queue_at_one_rate_is_geometric():
    chain = gallery.queue(5, arrival=0.2, service=[0.8]).transitions.toarray()
    shares = 0.25 ** np.arange(6)
    assert shares @ chain == pytest.approx(shares)


def test_maintenance():
    machine = described(gallery.maintenance(5))
    assert machine["transitions"][2, "run"] == pytest.approx({2: 0.95 * 0.7, 3: 0.95 * 0.3, 4: 0.05})
    assert machine["transitions"][3, "service"] == {1: 1} and (4, "run") not in machine["transitions"]
    assert [machine["metrics"]["downtime"][level, "replace"] for level in (3, 4)] == [0.25, 1]


def test_garnet_is_seeded_and_branches_as_asked():
    mdp = gallery.garnet(12, 3, 11, seed=4)
    assert set(np.diff(mdp.transitions.indptr)) == {11}
    assert described(mdp) == described(gallery.garnet(12, 3, 11, seed=4)) != described(gallery.garnet(12, 3, 11))


@pytest.mark.parametrize("name", ["forest", "maintenance", "inventory", "queue", "gambler", "garnet"])
def test_any_size(name):
    build = getattr(gallery, name)
    assert build(200).n_states - build(2).n_states == 198
    with pytest.raises(ModelError, match="whole number"):
        build(0)


@pytest.mark.parametrize(("layout", "message"), [(["..", "."], "Row 1"), (["x"], "'x'"), ("##", "no cell")])
def test_bad_layouts(layout, message):
    with pytest.raises(ModelError, match=message):
        gallery.gridworld(layout)
