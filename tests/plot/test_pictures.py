import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from situations import machine, solved

import lpmdp
from lpmdp import MDP, Discounted, ModelError, UnsupportedError, evaluate, gallery, plot, solve
from lpmdp.gallery.pomdps import corridor
from lpmdp.plot.grids import Grid

matplotlib.use("agg")


@pytest.fixture
def ax():
    return Figure().subplots()


def shown(ax):
    return ax.images[0].get_array().filled(np.nan)


@pytest.mark.parametrize("name", ["grid", "periods", "average", "mixture", "memory and periods", "infinite"])
def test_every_kind_of_answer_has_an_overview(name):
    figure = plot.overview(solved(name), Figure())
    assert [ax.get_title()[:6] for ax in figure.axes] == ["Values", "Policy", "Occupa"]


def test_values_lie_in_their_cells(ax):
    solution = solve(gallery.gridworld(["S#G", "..."]), Discounted(0.9))
    wanted = np.insert(solution.values, 1, np.nan).reshape(2, 3)
    np.testing.assert_allclose(shown(plot.values(solution, ax)), wanted)


def test_arrows_point_the_way_and_grow_with_their_probability(ax):
    policy = {(0, 0): "right", (1, 0): {"up": 0.2, "right": 0.6, "left": 0.2}, (1, 1): "up"}
    plot.policy(evaluate(gallery.gridworld([".G", "S."]), policy, Discounted(0.9)), ax)
    tips = [path.vertices[3] - path.vertices[[0, 6]].mean(axis=0) for path in ax.collections[0].get_paths()]
    assert np.sign(np.round(tips, 6)).tolist() == [[1, 0], [0, -1], [1, 0], [-1, 0], [0, -1]]
    assert np.sum(tips[2] ** 2) / np.sum(tips[1] ** 2) == pytest.approx(3)


@pytest.mark.parametrize(
    ("name", "shape", "moves"),
    [
        ("FrozenLake-v1", (4, 4), [[0, -1], [1, 0], [0, 1], [-1, 0]]),
        ("CliffWalking-v1", (4, 12), [[-1, 0], [0, 1], [1, 0], [0, -1]]),
    ],
)
def test_directions_come_from_the_transitions(name, shape, moves):
    mdp = MDP.from_gymnasium(pytest.importorskip("gymnasium").make(name))
    assert Grid.of(mdp, shape).moves().tolist() == moves


def test_occupancy_by_state_and_action(ax):
    solution = solved("limited")
    np.testing.assert_allclose(np.nan_to_num(shown(plot.occupancy(solution, ax))), solution.occupancy)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["good", "worn"]


def test_merging_a_large_model_loses_no_time(ax):
    table = shown(plot.occupancy(solve(gallery.garnet(900), Discounted(0.9)), ax))
    assert len(table) <= 400 and np.nansum(table) == pytest.approx(10)


def test_frontier_and_convergence(ax):
    curve = lpmdp.frontier(machine(), Discounted(0.9), against="risk")
    np.testing.assert_allclose(plot.frontier(curve, ax).lines[0].get_xydata(), curve.corners)
    slow = solve(machine(), Discounted(0.9), method="value_iteration")
    (line,) = plot.convergence({"mine": slow}, Figure().subplots()).lines
    assert line.get_label().startswith("mine") and line.get_ydata()[:3].tolist() == list(slow.stats.residuals[:3])


def test_belief(ax):
    history = corridor().filter([(None, "door"), ("right", "wall"), ("right", "door")])
    np.testing.assert_allclose(shown(plot.belief(history, ax)), history.beliefs.T)
    long = shown(plot.belief(np.tile([0.25, 0.75], (5001, 1)), Figure().subplots()))
    assert long.shape[1] <= 400 and long[1] == pytest.approx(0.75)


def test_names_are_never_formulas(tmp_path):
    plot.save(solve(machine(r"$\oops$", "$5 to $9" * 20), Discounted(0.9)), tmp_path / "plan.svg")
    assert r"$\oops$" in (tmp_path / "plan.svg").read_text()


def test_without_an_axes_it_makes_a_figure():
    import matplotlib.pyplot as plt

    assert plot.values(solved("limited")).figure is plt.gcf()
    plt.close()


def test_bad_arguments(ax, monkeypatch):
    with pytest.raises(ModelError, match="does not fit 2 states"):
        plot.values(solved("limited"), ax, shape=(3, 3))
    with pytest.raises(ModelError, match="0 to 3"):
        plot.policy(solved("periods"), ax, period=4)
    with pytest.raises(ModelError, match="solve or evaluate"):
        plot.values(machine(), ax)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(UnsupportedError, match=r"pip install matplotlib$"):
        plot.values(solved("limited"))
