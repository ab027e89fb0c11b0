"""Stating a model by its rates, in each constructor and file."""

import numpy as np
import pandas as pd
import pytest

import lpmdp
from lpmdp import MDP, Average, Discounted, ModelError, UnsupportedError, solve

GENERATOR = np.array([[[-3, 1, 2], [-1, 1, 0]], [[4, -4, 0], [0, 0, 0]], [[0.5, 0, -0.5], [0, 2, -2]]])
RATES = np.maximum(GENERATOR, 0)
FEES, RENT = np.arange(18.0).reshape(3, 2, 3), np.array([[1, 2], [0, 7], [3, 1]])


def from_arrays(matrix=GENERATOR):
    return MDP.from_arrays(matrix, metrics={"fee": FEES, "rent": RENT}, rates=True)


def from_function():
    def step(state, action):
        return [(RATES[state, action, to], to, {"fee": FEES[state, action, to]}) for to in range(3)]

    return MDP.from_function(step, actions=[0, 1], states=range(3), metrics={"rent": RENT}, rates=True)


def from_variables():
    def step(s, a):
        for to in range(3):
            yield RATES[s.x, a.y, to], {"x": to}, {"fee": FEES[s.x, a.y, to]}

    metrics = {"rent": lambda s, a: RENT[s.x, a.y]}
    return MDP.from_variables(step, states={"x": range(3)}, actions={"y": range(2)}, metrics=metrics, rates=True)


def table(heading="rate"):
    rows = [(s, a, to, RATES[s, a, to], FEES[s, a, to], RENT[s, a]) for s, a, to in np.ndindex(3, 2, 3)]
    return pd.DataFrame(rows, columns=["state", "action", "next_state", heading, "fee", "accrual:rent"])


BUILDS = {
    "generator": from_arrays,
    "rates": lambda: from_arrays(RATES),
    "function": from_function,
    "variables": from_variables,
    "table": lambda: MDP.from_table(table()),
    "capitals": lambda: MDP.from_table(table().rename(columns=str.title)),
    "renamed": lambda: MDP.from_table(table("per hour"), columns={"per hour": "rate"}),
}


def assert_is_the_model(mdp):
    totals = RATES.sum(axis=2).ravel()
    time = 1 / np.where(totals, totals, 1)
    jumps = RATES.reshape(6, 3) * time[:, None]
    assert mdp.continuous_time.rates == pytest.approx(totals) and mdp.metrics["time"] == pytest.approx(time)
    assert mdp.metrics["fee"] == pytest.approx((jumps * FEES.reshape(6, 3)).sum(axis=1))
    assert mdp.metrics["rent"] == pytest.approx(RENT.ravel() * time)
    jumps[3, 1] = 1  # the pair with no events waits
    assert mdp.transitions.toarray() == pytest.approx(jumps)
    assert solve(mdp, Average(), maximize="rent").objective == pytest.approx(7)


@pytest.mark.parametrize("build", BUILDS)
def test_every_constructor_gives_the_jump_chain(build):
    assert_is_the_model(BUILDS[build]())


@pytest.mark.parametrize("suffix", [".npz", ".csv", ".parquet", ".xlsx"])
def test_files_keep_rates_lumps_and_accruals(tmp_path, suffix):
    lpmdp.write(from_arrays(), tmp_path / f"model{suffix}")
    assert_is_the_model(lpmdp.read(tmp_path / f"model{suffix}"))
    odd = MDP.from_arrays(RATES, metrics={"rate": FEES, "accrual:x": FEES, "x": [1, 2, 3]}, terminal=[2], rates=True)
    lpmdp.write(odd, tmp_path / f"odd{suffix}")
    back = lpmdp.read(tmp_path / f"odd{suffix}")
    assert all(back.metrics[name] == pytest.approx(values) for name, values in odd.metrics.items())
    assert set(back.continuous_time.accruals) == {"x", "time"} and back.metrics["x"][-1] == 3


@pytest.mark.parametrize("suffix", [".drn", ".umb", ".mdp"])
def test_other_formats_refuse_them(tmp_path, suffix):
    with pytest.raises(ModelError, match="rates"):
        lpmdp.write(from_arrays(), tmp_path / f"model{suffix}")


def test_one_metric_may_have_both_lumps_and_an_accrual():
    mdp = MDP.from_function(lambda *_: [(4, 0, {"cost": 3})], actions=[0], start=0, metrics={"cost": 5}, rates=True)
    assert solve(mdp, Average()).objective == pytest.approx(4 * 3 + 5)
    assert solve(mdp.replace(metrics={"other": 1}), Average()).objective == pytest.approx(17)
    assert solve(mdp.replace(metrics={"cost": 2}), Average()).objective == pytest.approx(2)
    assert solve(mdp.replace(metrics={"cost": lambda s, a, to: 2}), Average()).objective == pytest.approx(8)


def test_a_rate_beside_a_probability_is_a_metric():
    frame = pd.DataFrame({"state": [0], "action": [0], "next_state": [0], "p": [1.0], "rate": [3.0]})
    mdp = MDP.from_table(frame)
    assert mdp.continuous_time is None and mdp.metrics["rate"] == [3]


def test_bad_rates_are_named():
    def changed(place, rate):
        matrix = GENERATOR.copy()
        matrix[place] = rate
        return from_arrays(matrix)

    with pytest.raises(ModelError, match=r"tate 2.* action 1 leads to 0 at the rate -1"):
        changed((2, 1, 0), -1)
    with pytest.raises(ModelError, match=r"tate 1.* action 0 keeps its state at the negative rate -5.* sum to 4"):
        changed((1, 0, 1), -5)
    for rate in (np.nan, np.inf):
        with pytest.raises(ModelError, match="finite rate"):
            changed((0, 0, 1), rate)
    with pytest.raises(ModelError, match="rates=True"):
        MDP.from_arrays(GENERATOR)
    with pytest.raises(ModelError, match="'time'"):
        from_arrays().replace(metrics={"time": 2})
    with pytest.raises(UnsupportedError, match="rates"):
        lpmdp.POMDP(from_arrays(), np.ones((3, 1)))
    with pytest.raises(ModelError, match="above 0"):
        solve(from_arrays(), Discounted(0), maximize="fee")


def test_rates_that_were_not_declared_get_the_option():
    with pytest.raises(ModelError, match="If they are rates, give rates=True"):
        MDP.from_variables(lambda s, a: [(2, {"x": 0}), (3, {"x": 1})], states={"x": range(2)}, actions=["go"])
    with pytest.raises(ModelError, match="If they are rates, give rates=True"):
        MDP.from_function(lambda s, a: [(2.5, 0, 0), (3, 1, 0)], actions=["go"], start=0)


def test_a_capital_letter_does_not_split_an_action(tmp_path):
    rows = [("a", "run", "b", 1.0), ("a", "Run", "a", 2.0), ("b", "run", "a", 3.0)]
    frame = pd.DataFrame(rows, columns=["state", "action", "next_state", "rate"])
    with pytest.raises(ModelError, match=r"'run' .* and 'Run' .* differ only in capitals"):
        MDP.from_table(frame)
    lpmdp.write(MDP.from_table(frame, exact_names=True), tmp_path / "two.csv")
    assert lpmdp.read(tmp_path / "two.csv").continuous_time.rates.tolist() == [1, 2, 3]


@pytest.mark.parametrize("spread", [1e6, 1e9])
def test_a_fair_walk_with_quick_switching_ends_at_each_side_in_proportion(spread):
    """The place is a martingale under every policy, and a run takes some 1e13 events or more to reach a side."""
    last = 3000
    paces = np.random.default_rng(0).uniform(1, 2, (2, last + 1, 2))

    def step(s, a):
        walking, switching = paces[:, s.place, s.mode]
        for move in (-1, 1):
            yield a * walking * (s.place % last > 0), {"place": np.clip(s.place + move, 0, last)}, {}
        yield spread * switching, {"mode": 1 - s.mode}, {}

    states, reward = {"place": range(last + 1), "mode": range(2)}, {"reward": lambda s: 1.0 + (s.place == last)}
    mdp = MDP.from_variables(step, states=states, actions=[1, 2], metrics=reward, start=(1, 0), rates=True)
    assert solve(mdp, Average()).values == pytest.approx(1 + np.arange(last + 1).repeat(2) / last, abs=1e-8)
