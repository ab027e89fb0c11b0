"""The explicit files of PRISM and Storm."""

import pickle
from contextlib import suppress

import numpy as np
import pytest
from machine import mutated, refusal
from models import described

from lpmdp import ModelError, Total, evaluate, read, read_policy, solve, write, write_result
from lpmdp.io import tra_rows

PRISM = {
    "m.tra": "# Transitions (MDP)\n4 4 6\n"
    "0 0 1 0.5 go\n0 0 2 1/2 go\n0 1 2 1 jump\n1 0 2 1.0e0\n2 0 2 .25\n2 0 3 0.75\n",
    "m.lab": '# Labels\n0="init" 1="deadlock" 2="goal" 3="never"\n0: 0\n3: 1 2\n',
    "m.sta": "# States\n(x,done)\n0:(0,false)\n1:(-1,false)\n2:(300,false)\n3:(300,true)\n",
    "m1.srew": '# Reward structure "time"\n# State rewards\n4 2\n0 1\n2 3\n',
    "m1.trew": '# Reward structure "time"\n# Transition rewards\n4 4 1\n0 0 2 8\n',
    "m2.trew": "4 4 3\n0 1 2 7\n2 0 3 -2\n2 0 2 -2\n",
}
STORM = {
    "m.tra": "mdp\n0 0 1 0.5\n0 0 2 0.5\n0 1 2 1\n1 0 2 1\n2 0 2 0.25\n2 0 3 0.75\n",
    "m.lab": "#DECLARATION\ninit goal\n#END\n0 init\n3 goal\n",
    "m.state.rew": "0 1\n2 3\n",
    "m.trans.rew": "0 0 2 8\n",
}


@pytest.fixture(params=["interpreted", "compiled in blocks"])
def load(request, tmp_path, monkeypatch):
    if request.param != "interpreted":
        for name, value in (("_SMALL", 0), ("_COMPILED_FROM", 0), ("_BLOCK", 16)):
            monkeypatch.setattr(tra_rows, name, value)

    def load(files, **options):
        for old in tmp_path.iterdir():
            old.unlink()
        for name, text in files.items():
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / "m.tra", **options)

    return load


def test_prisms_files(load):
    mdp = load(PRISM)
    first, second, third, last = mdp.states
    assert (mdp.states, second.x, last.done) == ([(0, False), (-1, False), (300, False), (300, True)], -1, True)
    assert mdp.pairs == [(first, "go"), (first, "jump"), (second, 0), (third, 0), (last, 0)]
    assert mdp.transitions.toarray()[[0, 3, 4]].tolist() == [[0, 0.5, 0.5, 0], [0, 0, 0.25, 0.75], [0, 0, 0, 1]]
    means = {name: values.tolist() for name, values in mdp.metrics.items()}
    assert means == {"time": [5, 1, 0, 3, 0], "reward2": [0, 7, 0, -2, 0]}
    assert {name: paid.tolist() for name, paid in mdp.outcomes.metrics.items()} == {"time": [1, 9, 1, 0, 3, 3, 0]}
    assert described(mdp)["labels"] == {"deadlock": {last}, "goal": {last}, "never": set()}
    assert mdp.start.tolist() == [1, 0, 0, 0]
    assert load(PRISM, terminal=third).metrics["time"].tolist() == [5, 1, 0, 3, 0]


def test_storms_files(load):
    mdp = load(STORM)
    assert mdp.states == range(4) and mdp.labels["deadlock"].tolist() == [False, False, False, True]
    assert solve(mdp, Total(until="goal")).objective == pytest.approx(5 + 3 / 0.75)


def test_markov_chains(load):
    for heading, counts in (("2 3", "2 1\n"), ("DTMC", "")):
        mdp = load({"m.tra": f"{heading}\n0 0 0.5 a\n0 1 0.5 b\n1 0 1\n", "m.trew": f"{counts}0 1 6\n"})
        assert (mdp.pairs, mdp.metrics["reward"].tolist(), mdp.has_start) == ([(0, 0), (1, 0)], [3, 0], False)


@pytest.mark.parametrize("files", [PRISM, STORM])
def test_ways_of_saving(load, files):
    clean = described(load(files))
    for change in (
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", " \n\n\t"),
        lambda text: text.replace(" ", "\t").replace("Reward\tstructure", "Reward structure").rstrip(),
        lambda text: "# exported in May\n" + text + "# the end",
    ):
        assert described(load({name: change(text) for name, text in files.items()})) == clean


def test_rows_in_any_order(load):
    heading, *rows = STORM["m.tra"].splitlines()
    shuffled = load(STORM | {"m.tra": "\n".join([heading, *rows[4:], *rows[2:4], *rows[:2]])})
    assert described(shuffled) == described(load(STORM))


def test_numbers_are_read_exactly(load):
    rng = np.random.default_rng(0)
    texts = [f"{value:.{rng.integers(1, 20)}{rng.choice(list('fge'))}}" for value in rng.lognormal(0, 5, 300)]
    rewards = "".join(f"{state} {text}\n" for state, text in enumerate(texts))
    mdp = load({"m.tra": "dtmc\n299 299 1\n", "m.srew": rewards})
    assert mdp.metrics["reward"].tolist() == list(map(float, texts))


def test_another_models_files_are_left_alone(load):
    others = {"m2.tra": "", "m2.srew": "junk", "m21.srew": "junk", "m3.lab": "junk", "more.srew": "junk"}
    assert list(load(STORM | others).metrics) == ["reward"]


def test_states_with_variables_go_through_every_file(load, tmp_path):
    mdp = load(PRISM)
    for name in ("copy.npz", "copy.umb"):
        write(mdp, tmp_path / name)
        assert [state.done for state in read(tmp_path / name).states] == [False, False, False, True]
    for name in ("copy.csv", "copy.drn"):
        write(mdp, tmp_path / name)
        assert set(read(tmp_path / name).states) == set(mdp.states)
    assert pickle.loads(pickle.dumps(mdp)).states[1].x == pickle.loads(pickle.dumps(mdp.states[1])).x == -1
    plan = solve(mdp, Total(until="goal"), minimize="time")
    for name in ("plan.csv", "plan.json", "plan.npz"):
        write_result(plan, tmp_path / name)
        assert evaluate(mdp, read_policy(mdp, tmp_path / name), Total(until="goal")).measure("time") == pytest.approx(5)
    assert load(PRISM | {"m.sta": PRISM["m.sta"].replace("true", "false")}).states == range(4)


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("m.tra", "(MDP)", "(CTMC)", "type 'CTMC'"),
        ("m.tra", "# Transitions (MDP)\n4 4 6", "4 4 6 2", "type 'POMDP'"),
        ("m.tra", "4 4 6", "4 4 7", "holds 4 4 6"),
        ("m.tra", "4 4 6", "2000000000 4 6", "limit"),
        ("m.tra", "2 0 3", "2 0 4", "Line 8 has state 4"),
        ("m.tra", "2 0 3", "2 0 99999999999999999999", "Line 8"),
        ("m.tra", "2 0 3 0.75", "2 0 3", "Line 8 has '2 0 3'. Expected 'state choice target probability"),
        ("m.tra", ".25", "[0.2,0.3]", "Line 7 has '[0.2,0.3]' for a number. lpmdp reads intervals"),
        ("m.tra", ".25", "0,25", "Line 7 has '0,25'"),
        ("m.tra", ".25", "inf", "Line 7 has 'inf'"),
        ("m.tra", ".25", ".125", "(from line 7) sum to 0.875"),
        ("m.tra", "1/2 go", "1/2 stop", "Lines 3 and 4"),
        ("m.tra", "1 jump", "1 0 jump", "Line 5 ends in"),
        ("m.tra", "jump", "x" * (1 << 21), "Line 5 is past the limit"),
        ("m.tra", "\n", "\r", "carriage returns"),
        ("m.lab", "\n", " ", "empty"),
        ("m.lab", "1 2", "1 7", "In m.lab beside it: Line 4 has the label '7'"),
        ("m.lab", "3: 1 2", "3: 1\n3: 2", "twice"),
        ("m.sta", "3:(300,true)\n", "", "states 0 to 3"),
        ("m.sta", "-1", "one", "values of 'x'"),
        ("m.sta", "-1,", "", "2 values"),
        ("m1.srew", "4 2", "5 2", "counts for 4 states"),
        ("m1.srew", "2 3\n", "", "cut short"),
        ("m1.srew", "2 3\n", "0 3\n", "Lines 4 and 5"),
        ("m1.trew", "0 0 2", "0 0 3", "Line 4 rewards a transition"),
        ("m1.trew", "0 0 2", "0 2 2", "Line 4 rewards a transition"),
        ("m2.trew", "4 4", '# Reward structure "time"\n4 4', "Two files"),
    ],
    ids=lambda text: text[:12],
)
def test_faults(load, name, old, new, words):
    assert words in refusal(load, PRISM | {name: PRISM[name].replace(old, new)})


def test_damaged_files_are_read_or_refused(load):
    rng, accepted = np.random.default_rng(7), 0
    pieces = [b"", b" ", b"\n", b"#", b":", b"0", b"9", b"-", b".", b"/", b"e", b"\xff", b"\0", b"4294967296", b"("]
    for trial in range(400):
        files = [PRISM, STORM][trial % 2]
        name = rng.choice(list(files))
        with suppress(ModelError):
            assert np.allclose(load(files | {name: mutated(files[name].encode(), rng, pieces)}).transitions.sum(1), 1)
            accepted += 1
    assert 20 < accepted < 300
