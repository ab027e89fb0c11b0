"""Transitions by period in files, and on the command line."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from models import described
from seasons import Seasons

import lpmdp
from lpmdp import MDP, Horizon, ModelError, by_period, expected, read, write
from lpmdp.cli import main
from lpmdp.io.npz import opened_archive, write_archive


def by_name(mdp):
    return [described(mdp.at(t)) for t in range(mdp.periods)]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx", ".npz"])
@pytest.mark.parametrize("seed", range(4))
def test_a_round_trip(tmp_path, seed, suffix):
    periods = [4, 4, 1, 3][seed]
    salvage = by_period([lambda state, t=t: state * t / 4 for t in range(periods)])
    mdp = Seasons(seed, periods=periods).mdp if periods > 1 else MDP.from_arrays(by_period([[np.eye(3)]]))
    mdp = mdp.replace(metrics={"salvage": salvage, "period": 7, "gain": 0.5})
    write(mdp, path := tmp_path / f"model{suffix}")
    again = read(path)
    assert again.periods == periods
    for ours, theirs in zip(by_name(mdp), by_name(again)):
        assert ours == theirs


def test_an_archive_holds_a_shared_matrix_once(tmp_path):
    P = np.random.default_rng(0).dirichlet(np.ones(60), (2, 60, 2))
    write(MDP.from_arrays(by_period([P[0], P[1]] * 20), by_period(range(40))), path := tmp_path / "model.npz")
    assert path.stat().st_size < 2 * P.nbytes
    again = read(path)
    assert again.at(39).transitions is again.at(1).transitions and again.at(39).metrics["reward"][0] == 39
    with opened_archive(path) as (header, arrays):
        assert header["version"] > 2  # or an older reader would take it for a stationary model
    for damage in ([], [99], header["periods"][:7], "many", [-1] * 40):
        write_archive(path, header | {"periods": damage}, arrays)
        with pytest.raises(ModelError):
            read(path)


@pytest.mark.parametrize("suffix", [".drn", ".umb", ".mdp"])
def test_other_formats_refuse(tmp_path, suffix):
    with pytest.raises(ModelError, match=r"change by period\. Use \.npz or a table"):
        write(Seasons(2).mdp, tmp_path / f"model{suffix}")
    assert not list(tmp_path.iterdir())


def test_the_command_line(tmp_path, monkeypatch):
    def run(words, status=0):
        result = CliRunner().invoke(main, words.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    write(mdp := Seasons(3).mdp, "model.csv")
    run("convert model.csv model.npz")
    assert json.loads(run("info model.npz --json"))["periods"] == 4
    asked = "--horizon 4 --discount cost=0.8 --discount GAIN=0.9 --maximize gain --limit cost<=7"
    plan = lpmdp.solve(mdp, Horizon(4, {"cost": 0.8, "gain": 0.9}), maximize="gain", limits=[expected("cost") <= 7])
    assert json.loads(run(f"solve model.csv {asked} --json -o proof.npz"))["objective"] == pytest.approx(plan.objective)
    run(f"verify model.npz proof.npz {asked} --exact")
    run(f"verify model.npz proof.npz {asked.replace('0.8', '0.7')}", status=1)
    assert "Use --horizon 4" in run("solve model.csv --average", status=2)
    assert "needs --horizon N" in run("solve model.csv --discount cost=0.8", status=2)
    assert "not both" in run("solve model.csv --horizon 4 --discount cost=0.8 --discount 0.9", status=2)
    assert "2 times" in run("solve model.csv --horizon 4 --discount cost=0.8 --discount cost=0.9", status=2)
    assert "Did you mean 'cost'" in run("solve model.csv --horizon 4 --discount costs=0.8", status=2)
