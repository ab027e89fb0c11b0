"""Files from Storm and for it. Storm's own answers are the oracle."""

import json
import sys
import tarfile

import numpy as np
import pytest
from machine import OURS, command, objective, refusal
from models import described

from lpmdp import MDP, Total, gallery, probability, read, solve, write

PROGRAM = """mdp
const double p;
const bool slow;
module walker
  place : [-1..2] init 0;
  tired : bool init false;
  [step] place=0 -> p:(place'=1) + 1-p:(place'=-1)&(tired'=slow);
  [leap] place=0 -> (place'=2);
  [step] place=1 | place=-1 -> (place'=place+1);
endmodule
label "home" = place=2;
rewards true : 1; endrewards
rewards "effort" [step] true : 1; [leap] true : 9; endrewards
"""
CONSTANTS = {"p": 0.5, "slow": True}
JANI = {
    "jani-version": 1,
    "name": "coin",
    "type": "dtmc",
    "constants": [{"name": "q", "type": "real"}],
    "variables": [{"name": "up", "type": "bool", "initial-value": False}],
    "automata": [
        {
            "name": "toss",
            "locations": [{"name": "l"}],
            "initial-locations": ["l"],
            "edges": [
                {
                    "location": "l",
                    "destinations": [
                        {"location": "l", "probability": {"exp": "q"}, "assignments": [{"ref": "up", "value": True}]},
                        {"location": "l", "probability": {"exp": {"op": "-", "left": 1, "right": "q"}}},
                    ],
                }
            ],
        }
    ],
    "system": {"elements": [{"automaton": "toss"}]},
}


@pytest.fixture
def stormpy():
    return pytest.importorskip("stormpy", "2")


@pytest.fixture
def program(tmp_path):
    (tmp_path / "walk.nm").write_text(PROGRAM)
    return tmp_path / "walk.nm"


def test_the_prism_language(stormpy, program):
    mdp = read(program, constants=CONSTANTS)
    assert {(state.place, state.tired) for state in mdp.states} == {(k, False) for k in (0, 1, 2)} | {
        (k, True) for k in (-1, 0, 1, 2)
    }
    assert solve(mdp, Total(until="home"), minimize="effort").objective == pytest.approx(4)
    assert "--constant p=VALUE --constant slow=VALUE" in command("info", program, status=2)
    facts = command("info", program, "--constant", "p=1", "--constant", "slow=false")
    assert "variable        tired: 1 [False]\nvariable        place: 3 [0, 1, 2]" in facts
    flags = ["--constant", "p=1/2,slow=true", "--until", "home", "--minimize", "reward", "--start", "True,-1"]
    assert objective(program, *flags) == pytest.approx(2)


def test_rounded_probabilities_in_a_program(stormpy, program):
    program.write_text(PROGRAM.replace("1-p:", "0.66:"))
    constants = CONSTANTS | {"p": 0.33}
    assert "normalize=True" in refusal(read, program, constants=constants)
    mdp = read(program, constants=constants, normalize=True)
    assert mdp.transitions.data.min() == pytest.approx(1 / 3) and list(mdp.labels) == ["deadlock", "home"]


def test_jani(stormpy, tmp_path):
    (tmp_path / "coin.jani").write_text(json.dumps(JANI))
    mdp = read(tmp_path / "coin.jani", constants={"q": 0.25}, labels={"up": lambda s: s.up}, metrics={"cost": 1})
    assert solve(mdp, Total(until="up")).objective == pytest.approx(4)


@pytest.mark.parametrize(
    ("old", "new", "options", "words"),
    [
        ("", "", {"constants": CONSTANTS | {"q": 1}}, "no open constant 'q'"),
        ("", "", {"max_states": 3}, "more than max_states=3"),
        ("endmodule", "endmodul", {}, "Storm cannot build the model"),
        ("(place'=2)", "(place'=3)", {}, "out-of-bounds"),
        ("mdp", "ctmc", {}, "type CTMC"),
    ],
)
def test_faults_in_a_program(stormpy, program, old, new, options, words, capfd):
    program.write_text(PROGRAM.replace(old, new))
    assert words in refusal(read, program, **{"constants": CONSTANTS} | options)
    assert capfd.readouterr() == ("", "")


def test_without_stormpy(program, monkeypatch):
    monkeypatch.setitem(sys.modules, "stormpy", None)
    assert "pip install 'stormpy>=2'" in refusal(read, program)


def test_what_storm_exports(stormpy, program, tmp_path):
    closed, _ = stormpy.instantiate_constants(stormpy.parse_prism_program(program), CONSTANTS)
    model = stormpy.build_model(closed)
    stormpy.io.export_to_umb(model, tmp_path / "m.umb")
    stormpy.io.export_to_drn(model, tmp_path / "m.drn")
    with tarfile.open(tmp_path / "m.drn.gz", "w:gz") as archive:
        archive.add(tmp_path / "m.drn", "m.drn")
    expected = described(read(tmp_path / "m.umb"))
    assert set(expected["metrics"]) == {"reward", "effort"}
    assert described(read(tmp_path / "m.drn")) == described(read(tmp_path / "m.drn.gz")) == expected


@pytest.mark.parametrize("name", ["m.drn", "m.drn.gz", "m.umb"])
def test_storm_solves_what_lpmdp_writes(stormpy, program, tmp_path, name):
    def storms(mdp, formula):
        write(mdp, tmp_path / name)
        model = (stormpy.build_model_from_umb if "umb" in name else stormpy.build_model_from_drn)(tmp_path / name)
        result = stormpy.model_checking(model, stormpy.parse_properties(formula)[0])
        assert list(model.initial_states) == np.flatnonzero(mdp.start).tolist()
        return pytest.approx(result.get_value(model.initial_states[0]), rel=1e-4)

    game = gallery.gambler(8).replace(metrics={"reward": None}, start=3)
    assert solve(game, Total(), maximize=probability("won")).objective == storms(game, 'Pmax=? [F "won"]')
    assert storms(read(program, constants=CONSTANTS), 'R{"effort"}min=? [F "home"]') == 4


def test_umb_keeps_what_each_transition_pays(stormpy, tmp_path):
    rows = [(0, 0, 1, 0.5, 2), (0, 0, 0, 0.25, 8), (0, 0, 0, 0.25, 0)]
    write(MDP.from_table(rows, columns=OURS, terminal=[1], labels={"end": [1]}), tmp_path / "m.umb")
    assert read(tmp_path / "m.umb").outcomes.metrics["reward"].tolist() == [4, 2]
    model = stormpy.build_model_from_umb(tmp_path / "m.umb")
    result = stormpy.model_checking(model, stormpy.parse_properties('Rmax=? [F "end"]')[0])
    assert result.get_value(0) == pytest.approx(6, rel=1e-4)


@pytest.mark.parametrize(("loop", "paid"), [("", 0), ("[] done -> true;", 1)])
def test_a_deadlock_earns_its_state_reward_only_with_a_loop(stormpy, program, loop, paid):
    program.write_text(
        f"mdp module m done : bool; [] !done -> (done'=true); {loop} endmodule rewards true : 1; endrewards"
    )
    assert read(program).metrics["reward"].tolist() == [1, paid]
