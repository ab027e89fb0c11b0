import json
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import lpmdp
from lpmdp import MDP, Discounted, Horizon, ModelError, evaluate, read, solve, write
from lpmdp.cli import main
from lpmdp.model.names import Names

Move = namedtuple("Move", "order express")


def plant(variables=("mode", "age", "load", "spare")):
    """Its first state has the last mode, so the order of the states does not show that of the modes."""
    domains = ["up", "worn", "it's, down"], [3, 2, 1], [0.1, 2.5], [False, True]
    codes = np.array([[2, 0, 0, 0], [0, 0, 1, 1], [1, 1, 0, 1], [0, 2, 1, 0], [2, 2, 1, 1]]).T
    rng = np.random.default_rng(0)
    return MDP.from_arrays(
        rng.dirichlet(np.ones(5), (5, 2)),
        rng.random((5, 2)),
        states=Names.of_variables(dict(zip(variables, zip(domains, codes)))),
        actions=[Move(0, "no"), Move(np.int64(5), "yes")],
    )


def declared(names):
    return repr([(name, list(names.variable(name).values), names.column(name).tolist()) for name in names.variables])


@pytest.mark.parametrize("suffix", ["npz", "csv", "tsv", "parquet", "xlsx", "drn", "umb", "mdp"])
def test_every_format_keeps_variables_with_their_types_and_order(tmp_path, suffix):
    write(mdp := plant(), tmp_path / f"plant.{suffix}")
    copy = read(tmp_path / f"plant.{suffix}")
    assert (declared(copy.states), declared(copy.actions)) == (declared(mdp.states), declared(mdp.actions))
    assert list(copy.metrics) == ["reward"]


@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_integers_keep_their_order_beside_booleans(tmp_path, suffix):
    states = Names.of_variables({"left": (range(300, 0, -100), [0, 1, 2]), "on": ([True, False], [1, 0, 1])})
    write(MDP.from_arrays([np.eye(3)], 1, states=states), tmp_path / f"m.{suffix}")
    assert declared(read(tmp_path / f"m.{suffix}").states) == declared(states)


def test_a_proof_fits_the_model_from_the_file(tmp_path):
    write(mdp := plant(), tmp_path / "plant.csv")
    lpmdp.verify(read(tmp_path / "plant.csv"), Discounted(0.9), solve(mdp, Discounted(0.9)).proof)


def typed(*cells):
    states = [(0, "b"), (1, "a")]
    columns = {"state": states, "action": "go", "next_state": states, "probability": 1.0}
    return MDP.from_table(columns | {"Model:State_Variables": cells})


@pytest.mark.parametrize("cell", ["stock, kind", "(stock,kind)", ("stock", "kind"), """('stock', ("kind", ('b',)))"""])
def test_a_table_declares_its_variables_in_any_row(cell):
    assert typed(None, cell).states.variable("kind").values == typed(cell, cell).states.variable("kind").values
    assert typed(None, cell).states[1].kind == "a"


@pytest.mark.parametrize(
    "cells", [("stock", None), ("a, a", None), ("a, b", "c, d"), ("(1, 2)", None), ("(" * 9000, None), (3, None)]
)
def test_a_declaration_that_does_not_fit_is_refused(cells):
    with pytest.raises(ModelError, match="model:state_variables"):
        typed(*cells)


def test_a_frame_has_a_column_for_each_variable():
    solution = solve(plant(), Discounted(0.9))
    for frame in (
        solution.to_frame(),
        lpmdp.simulate(plant(), solution.policy, episodes=2, steps=9, seed=0).to_frame(),
    ):
        assert list(zip(frame["mode"], frame.age, frame.load, frame.spare)) == list(frame.state)
        assert list(zip(frame.order, frame.express)) == list(frame.action)
    assert solution.to_frame().sort_values("mode")["mode"].iloc[0] == "up"
    assert list(solution.to_dict()["policy"]) == list(solution.to_frame())


@pytest.mark.parametrize("variables", [("state", "Value", "period", "order"), ("periods", "Q", "action", "prob")])
@pytest.mark.parametrize("criterion", [Discounted(0.9), Horizon(3)], ids=str)
def test_variables_give_way_to_the_frames_own_headings(tmp_path, variables, criterion):
    solution = solve(mdp := plant(variables), criterion)
    frame = solution.to_frame()
    assert frame.shape[1] == solve(plant(), criterion).to_frame().shape[1]
    assert frame[f"state:{variables[1]}"].tolist() == [state[1] for state in frame.state]
    assert evaluate(mdp, frame, criterion).measure("reward") == pytest.approx(solution.objective)
    for suffix in ("csv", "xlsx", "parquet", "json"):
        lpmdp.write_result(solution, path := tmp_path / f"plan.{suffix}")
        assert lpmdp.check(mdp, criterion, policy=lpmdp.read_policy(mdp, path), q=lpmdp.read_q(mdp, path)).ok


def test_a_table_may_spell_out_the_variables():
    mdp = MDP.from_arrays({"a": np.eye(2), "b": np.eye(2)}, [[1, 2], [4, 8]], states=[Move(0, 1), Move(1, 0)])
    policy = pd.DataFrame({"state": ["express=0, order=1", "Move(order=0, express=1)"], "action": ["a", "b"]})
    assert evaluate(mdp, policy, Horizon(1)).values_of("reward")[0].tolist() == [2, 4]


@pytest.fixture
def run(tmp_path):
    write(plant(), tmp_path / "plant.csv")
    return lambda command, *flags: CliRunner().invoke(main, [command, str(tmp_path / "plant.csv"), *flags])


@pytest.mark.parametrize(
    ("starts", "expected"),
    [
        (["worn,2,0.1,true"], [0, 0, 1, 0, 0]),
        (["age=3, mode=up"], [0, 1, 0, 0, 0]),
        (["load=2.50,spare=true"], [0, 0.5, 0, 0, 0.5]),
        (["mode=up=0.6", "(age=2)=0.4"], [0, 0.3, 0.4, 0.3, 0]),
    ],
)
def test_the_command_starts_by_variables(run, tmp_path, starts, expected):
    assert run("convert", str(tmp_path / "out.npz"), *(f"--start={start}" for start in starts)).exit_code == 0
    assert read(tmp_path / "out.npz").start.tolist() == expected


def test_the_command_describes_and_selects_by_variables(run):
    record = json.loads(run("info", "--json", "--label", "x=(mode=up,age=1)", "--terminal", "spare=true").output)
    assert (record["labels"], record["terminal"], record["variables"]["age"]) == ({"x": 1}, 3, [1, 2, 3])
    assert "express: 2 [no, yes]" in run("info").output
    assert "x=(mode=up,age=1)" in run("info", "--label", "x=mode=up,age=1").output
    assert "No state has age=7" in run("info", "--start", "age=7").output
    assert "Did you mean 'mode'" in run("info", "--start", "mod=up").output
