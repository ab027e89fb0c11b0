from collections import namedtuple

import matplotlib
import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from situations import solved

import lpmdp
from lpmdp import MDP, Discounted, Horizon, ModelError, evaluate, expected, plot, solve
from lpmdp.cli import main
from lpmdp.plot.canvas import rounded

matplotlib.use("agg")
State = namedtuple("State", "size kind load")
STATES = [State(size, kind, load) for size in (10, 2, 5) for kind in ("old", "new") for load in (0.1 + 0.2, 1.0)]


@pytest.fixture
def ax():
    return Figure().subplots()


def model(actions=range(8)):
    """No transition enters the size 5."""
    rng = np.random.default_rng(1)
    moves = np.pad(rng.dirichlet(np.ones(8), (12, len(actions))), [(0, 0), (0, 0), (0, 4)])
    metrics = {"reward": rng.random((12, len(actions))), "risk": rng.random((12, len(actions)))}
    return MDP.from_arrays(moves, metrics=metrics, states=STATES, actions=actions, start=STATES[0])


def shown(ax):
    return ax.images[0].get_array().filled(np.nan)


def pooled(frame, column, keys):
    sums = frame.assign(product=frame[column] * frame.occupancy).groupby(keys)[["product", "occupancy"]].sum()
    return (sums["product"] / sums.occupancy).unstack().to_numpy()


@pytest.mark.parametrize("draw", ["values", "policy", "occupancy"])
def test_other_variables_are_pooled_by_occupancy(ax, draw):
    result = evaluate(model(), np.arange(12) % 8, Discounted(0.9))
    frame, keys = result.to_frame("reward"), ["kind", "size"]
    wanted = {
        "values": pooled(frame, "value", keys),
        "policy": pooled(frame, "action", keys),
        "occupancy": frame.groupby(keys).occupancy.sum().unstack().to_numpy(),
    }
    np.testing.assert_allclose(shown(getattr(plot, draw)(result, ax, x="size", y="kind")), wanted[draw], atol=1e-9)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_xticks().tolist()) == ("size", "kind", [2, 5, 10])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["old", "new"]
    assert ax.get_title().endswith("over load")


def test_panels_show_each_state_even_if_it_is_never_visited(ax):
    solution = solve(model(), Discounted(0.9))
    panels = plot.values(solution, ax, x="size", y="kind", by="load")
    wanted = solution.values.reshape(3, 2, 2)[[1, 2, 0]].T
    np.testing.assert_allclose(list(map(shown, panels)), wanted)
    assert [panel.get_title() for panel in panels] == ["load = 0.3", "load = 1"]


def test_where_fixes_variables_and_periods(ax):
    solution = solve(model(), Horizon(4))
    plot.values(solution, ax, x="period", where={"size": 5, "kind": "new", "load": 1, "period": range(1, 9)})
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [[1, 2, 3], solution.values[1:4, 11]])


def test_named_actions_are_drawn_as_shares(ax):
    result = evaluate(model(["a", "b"]), lambda s: "b" if s.size == 5 or s.load == 1 else "a", Discounted(0.9))
    frame = result.to_frame().eval("b = action == 'b'")
    wanted = np.nan_to_num(pooled(frame, "b", ["kind", "size"]), nan=1)  # the unvisited states agree
    np.testing.assert_allclose(shown(plot.policy(result, ax, x="size", y="kind")), wanted)
    bars = plot.policy(result, Figure().subplots(), x="size", where={"kind": "old"}).containers[1]
    np.testing.assert_allclose([bar.get_height() for bar in bars], wanted[0])


def test_with_limits_unreached_and_randomised_states_are_marked(ax):
    mdp = model(["a", "b", "c"])
    limit = expected("risk") <= 0.9 * solve(mdp, Discounted(0.9)).measure("risk")
    solution = solve(mdp, Discounted(0.9), limits=[limit])
    (mixed,) = (STATES[state] for state in solution.policy.randomised_states)
    plot.policy(solution, ax, x="size", y="load", where={"kind": mixed.kind})
    assert ax.collections[0].get_offsets().tolist() == [[mixed.size, round(mixed.load, 1)]]
    assert (~ax.images[1].get_array().mask).tolist() == [[False, True, False]] * 2


def test_the_usual_picture_puts_an_age_in_place_of_the_period(ax):
    def step(s, a):
        yield (
            0.9,
            {"age": np.minimum(s.age + 1, 40)},
            {"reward": (s.age > 34) * (a == "screen") - 0.5 * (a == "screen")},
        )
        yield 0.1, {"alive": False}, {}

    states = {"risk": ["low", "high"], "age": range(30, 41), "alive": [True, False]}
    options = {"actions": ["wait", "screen"], "terminal": lambda s: ~s.alive, "start": ("low", 30, True)}
    plot.policy(solve(MDP.from_variables(step, states=states, **options), Horizon(10)), ax)
    assert (ax.get_xlabel(), ax.get_ylabel(), shown(ax).tolist()) == ("age", "risk", [[0] * 5 + [1] * 6] * 2)


def test_a_long_axis_is_merged_and_loses_no_occupancy(ax):
    def step(s, a):
        yield 1, {"x": (s.x + 1) % 2000}, {"reward": s.y}

    solution = solve(MDP.from_variables(step, states={"x": range(2000), "y": [0, 1]}, actions=["go"]), Discounted(0.5))
    assert shown(plot.occupancy(solution, ax)).shape == (2, 500)
    assert shown(ax).sum() == pytest.approx(2)


@pytest.mark.parametrize("name", ["average", "mixture", "memory and periods", "infinite"])
def test_any_answer_is_drawn_along_its_states(name):
    assert {ax.get_xlabel() for ax in plot.overview(solved(name), Figure(), x="state").axes} == {"state"}


def test_a_ratio_is_named_and_titles_are_rounded():
    solution = solve(model(), Discounted(1 / 1.03), maximize=expected("reward") / expected("risk"))
    title = plot.overview(solution, Figure()).get_suptitle()
    assert title == f"Most {solution.question.ratio} under Discounted(0.9709): {solution.objective:.4g}"
    assert rounded("Discounted(0.99999912)") == "Discounted(0.999999)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "sise"}, "Did you mean 'size'"),
        ({"x": "period"}, "Only Horizon"),
        ({"x": "size", "by": "size"}, "another variable"),
        ({"where": {"kind": ["old", "neu"]}}, "'old' and 'new'"),
        ({"where": {"size": 3}}, "from 2 to 10"),
        ({"where": "size"}, "Give a dict"),
        ({"x": "size", "shape": (3, 4)}, "one of them"),
        ({"z": "size"}, "no option 'z'"),
    ],
)
def test_slips_are_named(ax, options, message):
    with pytest.raises(ModelError, match=message):
        plot.policy(solve(model(), Discounted(0.9)), ax, **options)


def test_the_command_lays_out_its_picture(tmp_path):
    lpmdp.write(model(), tmp_path / "m.npz")
    command = ["solve", str(tmp_path / "m.npz"), "--horizon=3", f"--plot={tmp_path / 'm.svg'}", "--x=period"]
    assert CliRunner().invoke(main, [*command, "--where=size=1..6", "--where=kind=new"]).exit_code == 0
    assert "kind = new, 2 values of size from 2 to 5" in (tmp_path / "m.svg").read_text()
    refused = CliRunner().invoke(main, [*command, "--where=size=7"])
    assert (refused.exit_code, "No state has size=7" in refused.output) == (2, True)


def test_numbers_and_the_legend_fit_their_places():
    def step(s, a):
        yield 0.1, {"x": np.minimum(s.x + 1, 10), "y": np.minimum(s.y + (a.admit == "yes"), 10)}, s.y - s.x**3
        yield 0.9, {"x": np.maximum(s.x - 1, 0), "y": np.maximum(s.y - (a.serve == "second"), 0)}, 0

    actions = {"serve": ["first", "second"], "admit": ["yes", "no"]}
    mdp = MDP.from_variables(step, states={"x": range(11), "y": range(11)}, actions=actions, start=(0, 0))
    result = evaluate(mdp, lambda s: mdp.actions[(s.x + 2 * s.y) % 4], Discounted(0.9))
    figure = plot.overview(result, Figure((19, 5.6), layout="constrained"))
    figure.draw_without_rendering()
    values, policy, occupancy = figure.axes
    assert policy.get_legend().get_window_extent().width < policy.bbox.width
    for ax in values, occupancy:
        assert len(ax.texts) == 121 and max(text.get_window_extent().width for text in ax.texts) < ax.bbox.width / 11
    assert {"0", "~0"} < {text.get_text() for text in occupancy.texts}
