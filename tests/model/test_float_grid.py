"""A battery whose values have the rounding noise of `np.arange`."""

import re

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import lpmdp
from lpmdp import MDP, Discounted, ModelError, evaluate, plot, solve
from lpmdp.cli import main
from lpmdp.solution.page import Page
from lpmdp.solution.thresholds import rule_section

CHARGES, FLOWS = np.arange(0, 1.01, 0.1), np.arange(-0.3, 0.31, 0.1)
NOISE = re.compile(r"0000000|9999999|\.\d+e-17")


def step(s, a):
    yield 0.5, {"charge": s.charge + a.flow, "price": 1}, {"reward": -s.price * a.flow}
    yield 0.5, {"charge": s.charge + a.flow, "price": 3}, {"reward": -s.price * a.flow}


@pytest.fixture(scope="module")
def battery():
    return MDP.from_variables(
        step,
        states={"charge": CHARGES, "price": [1, 3]},
        actions={"flow": FLOWS},
        allowed=lambda s, a: abs(s.charge + a.flow - 0.5) < 0.51,
        labels={"low": {"charge": 0.3}},
        start={"charge": 0.3, "price": 1},
    )


def test_names_are_found_as_typed_and_as_given(battery):
    assert battery.states[6] == (CHARGES[3], 1) != (0.3, 1)
    assert battery.start[6] == 1 and np.flatnonzero(battery.labels["low"]).tolist() == [6, 7]
    for state in (0.3, 1), (CHARGES[3], 1), (0.7 - 0.4, 1), {"price": 1, "charge": 0.3}:
        assert battery.state_index(state) == 6
    assert battery.action_index(0) == 3
    tax = battery.replace(metrics={"tax": {((0.3, 1), 0): 4}}).metrics["tax"]
    assert tax[battery.pair_index((0.3, 1), 0)] == tax.sum() == 4
    assert evaluate(battery, lambda s: 0, Discounted(0.5)).policy[0.3, 3] == {FLOWS[3]: 1}
    with pytest.raises(ModelError, match=r"from 0.0 to 1.0, but not 0.30001"):
        battery.state_index((0.30001, 1))
    with pytest.raises(ModelError, match=r"Choose from -0.3, -0.2, -0.1, 0.0, 0.1, 0.2 and 0.3\."):
        battery.action_index(5)


def test_people_read_no_noise(battery):
    plan = solve(battery, Discounted(0.9))
    assert not NOISE.search(f"{plan}{plan.policy}{lpmdp.check(battery, Discounted(0.9), policy=lambda s: 0)}")
    ax = plot.values(plan, Figure().subplots(), x="price", where={"charge": 0.3})
    assert ax.lines[0].get_ydata().tolist() == plan.values[6:8].tolist()


def test_a_top_up_level_is_one_level(battery):
    plan = evaluate(battery, lambda s: (0.6 - s.charge) * (0.25 < s.charge < 0.55), Discounted(0.9))
    assert plan.policy[0.4, 1] == {FLOWS[5]: 1}
    shop = MDP.from_variables(lambda s, a: [(1, {}, 0)], states={"x": CHARGES}, actions={"add": CHARGES})
    text = Page([rule_section(evaluate(shop, lambda s: (0.7 - s.x) * (s.x < 0.45), Discounted(0.9)))]).text()
    assert text.startswith("Rule: the action is 0.7 - x if x <= 0.4, and otherwise 0")


def test_files_and_flags_take_the_short_spelling(battery, tmp_path):
    rows = [f'"({charge:.1f}, {price})",0' for charge, price in battery.states]
    (tmp_path / "idle.csv").write_text("\n".join(["state,action", *rows]))
    assert set(lpmdp.read_policy(battery, tmp_path / "idle.csv").actions) == {FLOWS[3]}
    lpmdp.write(battery, path := str(tmp_path / "battery.npz"))
    flags = "--label", "high=charge=0.7", "--start", "charge=0.6,price=3"
    text = CliRunner().invoke(main, ["info", path, *flags]).output
    assert "high: 2 [(charge=0.7, price=1), (charge=0.7, price=3)]" in text and "(charge=0.6, price=3)" in text
    assert not NOISE.search(text)


def test_states_that_differ_only_by_noise_keep_it():
    mdp = MDP.from_arrays({"stay": np.eye(2)}, [1, 2], states=[0.3, 0.1 + 0.2])
    assert mdp.state_index(0.1 + 0.2) == 1 and "0.30000000000000004" in str(solve(mdp, Discounted(0.5)))
