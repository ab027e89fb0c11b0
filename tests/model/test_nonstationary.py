"""Building a model whose transitions change by period."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from models import described
from seasons import Seasons

from lpmdp import MDP, Horizon, ModelError, UnsupportedError, by_period, probability, solve

P = np.random.default_rng(0).dirichlet(np.ones(3), (4, 3, 2))


def test_each_period_is_the_model_that_its_arrays_would_make():
    options = {"states": ["a", "b", "c"], "terminal": "c", "labels": {"far": lambda state: state > "a"}, "start": "a"}
    metrics = {"moved": lambda state, action, following: state != following, "rent": [1, 2, 3]}
    mdp = MDP.from_arrays(by_period(P), by_period(range(4)), metrics=metrics, **options)
    assert mdp.periods == 4 and "transitions for 4 periods" in repr(mdp)
    assert [values.ndim for values in mdp.metrics.values()] == [2, 2, 1]
    by_pair = MDP.from_pairs(by_period(P.reshape(4, 6, 3)[:, ::-1]), [2, 2, 1, 1, 0, 0], [1, 0] * 3, **options)
    changed = by_pair.replace(metrics={"reward": by_period(range(4)), **metrics})
    for t in range(4):
        alone = MDP.from_arrays(P[t], t, metrics=metrics, **options)
        assert alone.periods is None and alone.at(t) is alone
        for model in (mdp, changed, pickle.loads(pickle.dumps(mdp))):
            assert described(model.at(t)) == described(alone)
    assert changed.at(2).transitions.data is by_pair.at(2).transitions.data
    assert mdp.replace(start="b", labels={"far": None}).at(3).start.tolist() == [0, 1, 0]


def test_one_period_of_a_stationary_model():
    paid = by_period([1, lambda state, action, following: following])
    mdp = MDP.from_arrays(P[0], paid)
    assert described(mdp.at(1)) == described(MDP.from_arrays(P[0], paid.periods[1]))
    for period in (2, -1, 0.5):
        with pytest.raises(ModelError, match="numbered from 0 to 1"):
            mdp.at(period)


def test_later_periods_are_matched_by_name():
    def frames(t, order):
        frame = lambda a: pd.DataFrame(P[t, :, a], list("xyz"), list("xyz")).iloc[::order, ::order]  # noqa: E731
        return dict([("wait", frame(0)), ("act", frame(1))][::order])

    mdp = MDP.from_arrays(by_period([frames(0, 1), frames(1, -1)]))
    assert mdp.at(1).transitions.toarray() == pytest.approx(P[1].reshape(6, 3))


def test_no_matrix_stands_for_all_periods():
    mdp = MDP.from_arrays(by_period(P))
    for owner, name in [(mdp, "transitions"), (mdp, "endings"), (mdp, "outcomes"), (mdp.dynamics, "matrix")]:
        with pytest.raises(UnsupportedError, match=r"mdp\.at\(period\)"):
            getattr(owner, name)


def test_equal_periods_share_their_memory():
    mdp = MDP.from_arrays(by_period([P[t % 2].copy() for t in range(6)]), by_period(range(6)))
    for model in (mdp, pickle.loads(pickle.dumps(mdp))):
        matrices = [model.at(t).transitions for t in range(6)]
        assert len({id(matrix.data) for matrix in matrices}) == 2 and len({id(m.indices) for m in matrices}) == 1
        assert not matrices[0].data.flags.writeable and not model.metrics["reward"].flags.writeable


def test_errors_name_the_period():
    with pytest.raises(ModelError, match=r"In period 1: .*state 0, action 0.* sum to 2"):
        MDP.from_arrays(by_period([P[0], 2 * P[1]]))
    with pytest.raises(ModelError, match="In period 2: The model has 2 states"):
        MDP.from_arrays(by_period([P[0], P[1], np.ones((2, 3, 2)) / 2]))
    with pytest.raises(ModelError, match=r"'reward' is given for 3 periods.* period 3 is missing"):
        MDP.from_arrays(by_period(P), by_period([1, 2, 3]))
    with pytest.raises(ModelError, match="give by_period of the array"):
        MDP.from_arrays(P)
    with pytest.raises(ModelError, match="cannot say when a metric is paid"):
        MDP.from_arrays(by_period(P), pd.DataFrame({"Period": [3], "state": [0], "action": [1], "reward": [5]}))
    barred = np.where(np.arange(6).reshape(3, 2) == 3, -np.inf, 0)
    with pytest.raises(ModelError, match="Period 2 is missing for state 1, action 1"):
        MDP.from_arrays(by_period(P), by_period([0, 0, barred, 0]))
    with pytest.raises(ModelError, match="Period 0 is missing for state 1, action 1"):
        MDP.from_arrays(by_period(P), by_period([barred, 0, 0, 0]))


@pytest.mark.parametrize("seed", range(4))
def test_a_table_in_any_order_has_each_periods_rows(seed):
    table = Seasons(seed).table.sample(frac=1, random_state=seed)
    counts = table.assign(probability=8 * table.probability).rename(columns={"period": "Year"})
    for mdp in (MDP.from_table(table), MDP.from_table(counts, columns={"Year": "period"}, normalize=True)):
        for t in range(4):
            alone = MDP.from_table(table[table.period == t].drop(columns="period"))
            assert mdp.at(t).metrics["cost"] == pytest.approx(alone.metrics["cost"]) and "period" not in mdp.metrics
            assert mdp.at(t).outcomes.probability == pytest.approx(alone.outcomes.probability)
            assert mdp.at(t).transitions.toarray() == pytest.approx(alone.transitions.toarray())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t: t.query("not (period == 2 and state == 3 and action == 1)"),
            "Period 2 is missing for state 3, action 1",
        ),
        (
            lambda t: t.query("period != 1"),
            r"Period 1 is missing for state 0, action 0 \(see row 0\), and for all others",
        ),
        (lambda t: t.assign(period=t.period + 2024), "Period 0 is missing.* the next is 2024"),
        (lambda t: t.assign(period=t.period * 1e300), "Period 1 is missing"),
        (lambda t: t.assign(period=t.period / 2), "the period is 0.5.*metric:period"),
        (lambda t: t.assign(period=t.period - 1), "In row 0, the period is -1"),
        (
            lambda t: t.assign(period=t.period.map(dict(enumerate(["May", "June", "July", "Fall"])))),
            "the period is 'May'",
        ),
        (lambda t: t.assign(period=t.period.where(t.index != 5)), "In row 5.*(blank|no number)"),
        (lambda t: t.assign(probability=t.probability / (1 + (t.period == 3))), r"In period 3: .*\(from row \d\d\)"),
    ],
)
def test_a_table_with_a_wrong_period(change, message):
    with pytest.raises(ModelError, match=message):
        MDP.from_table(change(Seasons(1).table))


def test_a_period_that_is_a_metric_stays_one():
    table = pd.DataFrame({"state": [0, 0, 1], "action": 0, "next_state": [0, 1, 0], "probability": [0.5, 0.5, 1]})
    for period, means in [([0, 1, 1], [0.5, 1]), ([0, 0, 1], [0, 1]), ([0, 0, 0], [0, 0]), ([2.5, 7, 3], [4.75, 3])]:
        mdp = MDP.from_table(table.assign(period=period))
        assert mdp.periods is None and mdp.metrics["period"].tolist() == means
    assert MDP.from_table(table.assign(**{"model:period": 0, "period": 3})).periods == 1
    with pytest.raises(UnsupportedError, match="rates has no periods"):
        MDP.from_table({"period": [0, 1], "state": 0, "action": 0, "next_state": 0, "rate": 0.5})
    pooled = MDP.from_table(Seasons(1).table, columns={"period": "metric:period"}, normalize=True)
    assert pooled.periods is None and pooled.metrics["period"] == pytest.approx(1.5)


@pytest.mark.parametrize("size", [5, 700])
def test_variables_have_the_period(size):
    """The larger model is built in batches, with shared rows and packed outcomes."""

    def step(s, a, period=None):
        period = s.period if period is None else period
        for demand, p in enumerate([0.5 - 0.1 * (period % 2), 0.3, 0.2 + 0.1 * (period % 2)]):
            yield p, {"stock": np.maximum(a.level - demand, 0)}, {"cost": s.stock + demand * a.level + period}

    common = {"states": {"stock": range(size)}, "actions": {"level": range(4)}, "start": (2,), "terminal": [(4,)]}
    common["labels"] = {"out": lambda s: s.stock == 0}
    metrics = {
        "age": lambda s: s.period + s.stock,
        "next": lambda s, a, t: t.period * t.stock,
        "fee": by_period([3, 1, 2]),
    }
    mdp = MDP.from_variables(step, periods=3, metrics=metrics, **common)
    assert mdp.variables == ("stock",) and mdp.at(0).dynamics is mdp.at(2).dynamics is not mdp.at(1).dynamics
    assert (mdp.at(0).dynamics.row_number is None) == (size == 5)
    values = np.zeros(size)
    for k in reversed(range(3)):
        own = {"age": lambda s, k=k: k + s.stock, "fee": [3, 1, 2][k]}
        own["next"] = partial(lambda k, s, a, t: (k + 1) * t.stock, k)
        alone = MDP.from_variables(partial(step, period=k), metrics=own, **common)
        assert (mdp.at(k).transitions != alone.transitions).nnz == 0
        for name in alone.metrics:
            assert mdp.metrics[name][k] == pytest.approx(alone.metrics[name])
        assert (mdp.at(k).outcomes.metrics["cost"] == alone.outcomes.metrics["cost"]).all()
        values = np.maximum.reduceat(alone.metrics["next"] + alone.transitions @ values, alone.dynamics.offsets[:-1])
    assert solve(mdp, Horizon(3), maximize="next").values[0] == pytest.approx(values)
    plan = solve(pickle.loads(pickle.dumps(mdp)), Horizon(3), limits=[probability("out") <= 0.5])
    assert plan.measure(probability("out")) == pytest.approx(0.5)


def test_where_variables_have_no_period():
    def build(step=lambda s, a: [(1, {"x": s.x + (s.period == 2)})], states=("x",), periods=2, **options):
        return MDP.from_variables(
            step, states=dict.fromkeys(states, range(2)), actions=["go"], periods=periods, **options
        )

    for message, options in [
        ("In period 2: .*sets 'x' to 2", {"periods": 3}),
        ("no s.period here", {"periods": None}),
        ("same in every period", {"allowed": lambda s, a: s.period < 1}),
        ("same in every period", {"labels": {"late": lambda s: s.period > 0}}),
        ("Rename it", {"states": ("x", "period")}),
        ("from 1 to 100,000", {"periods": 10**9}),
        ("from 1 to 100,000", {"periods": range(3)}),
        ("period 2 is missing", {"metrics": {"fee": by_period([1, 2, 3])}}),
    ]:
        with pytest.raises(ModelError, match=message):
            build(**options)
