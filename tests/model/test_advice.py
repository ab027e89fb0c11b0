"""Errors name the real cause, and what they advise works."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from machine import ACTIONS, MACHINE, OURS, ROWS, STATES, P, R, command, lines, objective, refusal
from models import described

from lpmdp import MDP, POMDP, Discounted, Total, read, solve
from lpmdp.distributed.blocks import Block, Piece

NAMES = {"states": STATES, "actions": ACTIONS}
COUNTED = [(s, a, t, 8 * p, r) for s, a, t, p, r in ROWS]


@pytest.mark.parametrize("row", [[0.33, 0.33, 0.33], [0.3, 0.3, 0.3], [7, 7, 7], [100 / 3] * 3])
def test_rounded_rows_and_counts(row):
    rows = np.array([row] * 3)
    assert "normalize=True" in refusal(MDP.from_arrays, [rows])
    assert np.allclose(MDP.from_arrays([rows], normalize=True).transitions.toarray(), 1 / 3, 1e-15, 0)
    assert "normalize=True" in refusal(MDP.from_arrays, [np.eye(3)], start=row)
    assert np.allclose(MDP.from_arrays([np.eye(3)], start=row, normalize=True).start, 1 / 3, 1e-15, 0)
    assert "normalize=True" in refusal(POMDP, MDP.from_arrays([np.eye(3)]), rows)
    assert np.allclose(POMDP(MDP.from_arrays([np.eye(3)]), rows, normalize=True).sensor.toarray(), 1 / 3)
    assert rows.tolist() == [row] * 3


def test_normalize_is_neither_advised_for_a_slip_nor_hides_a_fault():
    assert "normalize" not in refusal(MDP.from_arrays, [np.array([[0.75, 0.125], [0, 1]])])
    assert "normalize" not in refusal(solve, MDP.from_arrays(list(P), R), Discounted(0.5), start=[1, 2, 3])
    for row, words in (([-1, -3], "is -1"), ([0, 0], "sum to 0"), ([np.nan, 1], "is nan"), ([np.inf, 1], "sum to inf")):
        assert words in refusal(MDP.from_arrays, [np.array([row, [0, 1]])], normalize=True)


def test_every_constructor_normalizes(tmp_path):
    def step(state, action):
        return [(n, t, r) for s, a, t, n, r in COUNTED if (s, a) == (state, action)]

    table = {s: {a: [(*outcome, False) for outcome in step(s, a)] for a in ACTIONS} for s in STATES}
    (tmp_path / "m.csv").write_text(lines([OURS, *COUNTED]))
    entries = [f"T: {a} : {s} : {t} {n}\nR: {a} : {s} : * {r}\n" for s, a, t, n, r in COUNTED]
    (tmp_path / "m.mdp").write_text("states: ok worn bad\nactions: keep fix\n" + "".join(entries))
    pairs = sp.csr_array(8 * P.reshape(6, 3)), [0, 1, 2] * 2, [0, 0, 0, 1, 1, 1], R.T.ravel()
    for build in (
        lambda **options: MDP.from_pairs(*pairs, **NAMES, **options),
        lambda **options: MDP.from_table(pd.DataFrame(COUNTED, columns=OURS), **options),
        lambda **options: MDP.from_function(step, **NAMES, **options),
        lambda **options: MDP.from_gymnasium(table, **options),
        lambda **options: read(tmp_path / "m.csv", **options),
        lambda **options: read(tmp_path / "m.mdp", **options),
    ):
        assert "counts, give normalize=True" in refusal(build)
        assert described(build(normalize=True)) == MACHINE
    assert "--normalize" in command("info", tmp_path / "m.csv", status=2)
    found = objective(tmp_path / "m.csv", "--normalize", "--discount", 0, "--start", "ok=3", "--start", "bad=1")
    assert found == pytest.approx(0.75 * 6 - 0.25 * 2)


def test_a_block_for_several_machines_normalizes():
    assert "normalize=True" in refusal(Piece, Block([[3.0, 1.0]], [0], [0]), range(1), 2)
    assert Piece(Block([[3.0, 1.0]], [0], [0], normalize=True), range(1), 2).transitions.data.tolist() == [0.75, 0.25]


def test_counts_weigh_what_outcomes_pay():
    mdp = MDP.from_table([("a", "go", "a", 3, 0), ("a", "go", "a", 1, 8)], columns=OURS, normalize=True)
    assert (mdp.metrics["reward"].tolist(), mdp.outcomes.probability.tolist()) == ([2], [0.75, 0.25])


def test_a_transposed_matrix():
    assert "transposed" in refusal(MDP.from_arrays, [p.T for p in P], R, terminal=2)
    swapped = [(t, a, s, p) for s, a, t, p, _ in ROWS if a == "keep"]
    assert "swap those two headings" in refusal(MDP.from_table, swapped, columns=OURS[:4])


def test_a_generator_of_rates():
    generators = [np.array([[-0.3, 0.3], [2, -2]]), np.array([[-7.1, 7.1], [0, 0]])]
    assert "generator of rates. If it is one, give rates=True" in refusal(MDP.from_arrays, generators)
    assert MDP.from_arrays(generators, rates=True).continuous_time.rates.tolist() == [0.3, 7.1, 2, 0]


def test_minus_infinity_removes_a_pair():
    rows, state, action = [[0, 1], [np.nan, 5], [1, 0], [0.5, 0.5]], [1, 0, 0, 1], [1, 1, 0, 0]
    by_row, index = [1, -np.inf, 3, 4], pd.MultiIndex.from_arrays([state, action])
    by_arrival = [[-np.inf, 1], [-np.inf, -np.inf], [3, 0], [4, 4]]
    for rewards in (by_row, pd.Series(by_row, index)[::-1], [[3, -np.inf], [4, 1]], by_arrival):
        mdp = MDP.from_pairs(rows, state, action, rewards, metrics={"cost": [10, 20, 30, 40]})
        assert mdp.pairs == [(0, 0), (1, 0), (1, 1)] and mdp.transitions.toarray()[2].tolist() == [0, 1]
        assert (mdp.metrics["reward"].tolist(), mdp.metrics["cost"].tolist()) == ([3, 4, 1], [30, 40, 10])


def test_a_state_whose_rewards_are_all_minus_infinity():
    rewards = np.array([[1, 2], [-np.inf, -np.inf], [3, 4]])
    for build, arguments in (
        (MDP.from_arrays, (list(P), rewards)),
        (MDP.from_pairs, (P.reshape(6, 3), [0, 1, 2] * 2, [0, 0, 0, 1, 1, 1], rewards.T.ravel())),
    ):
        assert "Every reward of state 'worn' is -inf" in refusal(build, *arguments, **NAMES)
        assert build(*arguments, **NAMES, terminal="worn").metrics["reward"].tolist() == [1, 2, 0, 3, 4]


def test_a_table_without_an_environment():
    table = {s: {a: [(p, t, r, False) for *pair, t, p, r in ROWS if pair == [s, a]] for a in ACTIONS} for s in STATES}
    assert described(MDP.from_gymnasium(table)) == MACHINE
    listed = [[[(1.0, 1, 5, True)], [(1.0, 0, 1, False)]], [[(1.0, 1, 0, True)]]]
    mdp = MDP.from_gymnasium(type("Holder", (), {"P": listed, "isd": [0.5, 0.5]})())
    assert mdp.pairs == [(0, 0), (0, 1), (1, 0)] and mdp.terminal.tolist() == [False, True]
    assert solve(mdp, Discounted(0.5)).objective == pytest.approx(2.5)
    for broken in ({}, {0: {0: [(1.0, 0)]}}, {0: 5}, np.eye(2), {0: {0: [(1.0, [0], 0, False)]}}):
        refusal(MDP.from_gymnasium, broken)


@pytest.mark.parametrize("actions", [["go"], lambda state: ["go"]])
def test_a_start_that_is_already_terminal(actions):
    mdp = MDP.from_function(pytest.fail, actions=actions, start=3, terminal=lambda state: state >= 3)
    assert mdp.states == [3] and solve(mdp, Total()).objective == 0


def test_a_runaway_search_stops_by_its_outcomes(capsys):
    def endless(state, action):
        while True:
            yield 0.5, state

    assert "max_transitions=70,000" in refusal(
        MDP.from_function, endless, actions=[0], start=0, max_transitions=70_000, progress=True
    )
    assert "lpmdp: " in capsys.readouterr().err
    ring = {"step": lambda state, action: [(1, (state + 1) % 5)], "actions": [0], "start": 0}
    assert "max_transitions=4" in refusal(MDP.from_function, **ring, max_transitions=4)
    assert MDP.from_function(**ring, max_transitions=5).n_states == 5 and not capsys.readouterr().err


@pytest.mark.parametrize("scale", [1, 100])
def test_normalize_does_not_hide_a_transposed_matrix(scale):
    turned = scale * np.array([[0.75, 0.5], [0.25, 0.5]])
    for matrices in ([turned], [3 * np.eye(2), turned]):
        message = refusal(MDP.from_arrays, [*map(sp.csr_array, matrices)], normalize=True)
        assert f"action {len(matrices) - 1} sum to {scale} instead" in message and "normalize='rows'" in message
    assert np.allclose(MDP.from_arrays([turned], normalize="rows").transitions.toarray(), [[0.6, 0.4], [1 / 3, 2 / 3]])
    assert MDP.from_arrays([turned.T], normalize=True).transitions.toarray().tolist() == [[0.75, 0.25], [0.5, 0.5]]
    assert "True, False or 'rows'" in refusal(MDP.from_arrays, [turned], normalize="columns")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", lines([OURS, (0, 0, 0, 0.75, 5), (0, 0, 1, 0.5, 0), (1, 0, 0, 0.25, 0), (1, 0, 1, 0.5, 0)])),
        ("m.mdp", "values: reward\nstates: 2\nactions: 1\nT: 0\n0.75 0.5\n0.25 0.5\nR: 0 : 0 : 0 5\n"),
    ],
)
def test_the_command_insists_on_rows(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    assert "--normalize-rows" in command("info", path, "--normalize", status=2)
    assert objective(path, "--normalize-rows", "--discount", 0, "--start", 0) == pytest.approx(0.6 * 5)


def test_minus_infinity_removes_a_pair_from_a_block():
    rows = [[0, 1, 0], [0, 0, 0], [0.5, 0, 0.5], [1, 0, 0]]
    piece = Piece(Block(rows, [1, 1, 2, 2], [0, 1, 0, 1], [3, -np.inf, 4, -np.inf]), range(1, 3), 3)
    assert (list(piece.pairs), piece.metrics["reward"].tolist()) == ([(1, 0), (2, 0)], [3, 4])
    assert piece.transitions.toarray().tolist() == [[1, 0, 0], [0, 0.5, 0.5]]
    assert "state 2 is -inf" in refusal(Piece, Block([[0, 0, 1]], [2], [0], [-np.inf]), range(2, 3), 3)
