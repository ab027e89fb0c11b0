"""Tables as pandas, R, NumPy and spreadsheets save them, and advice that works when it is followed."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from machine import ACTIONS, MACHINE, OURS, ROWS, STATES, P, R, advised, command, lines, objective, refusal
from models import described

from lpmdp import MDP, read, read_metrics, read_policy, read_values, write

TABLE = pd.DataFrame(ROWS, columns=OURS)
NUMBERED = [(STATES.index(s) + 1, ACTIONS.index(a) + 1, STATES.index(t) + 1, *rest) for s, a, t, *rest in ROWS]
PAID = [(STATES[s], ACTIONS[a], R[s, a]) for s, a in np.ndindex(3, 2)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE[OURS[:4]].to_csv("moves.csv", index=False)


def saved(text, name="table.txt"):
    Path(name).write_text(text)
    return name


def paying(rewards):
    return read("moves.csv", metrics={"reward": rewards})


def test_row_numbers_without_a_heading_and_markdown():
    from_r = lines([[f'"{name}"' for name in OURS], *((f'"{k}"', *row) for k, row in enumerate(ROWS, 1))], " ")
    markdown = lines([("", *row, "") for row in [OURS, [":---"] * 5, *ROWS]], " | ")
    for text in (TABLE.to_string(), from_r + "\n", markdown):
        assert described(read(saved(text))) == MACHINE
    assert "no heading above it" in refusal(read, saved(lines([OURS[:4], *NUMBERED])))
    assert "two words" in refusal(read, saved(lines([["State", "Action", "Next State", "P", "R"], *ROWS], " ")))


@pytest.mark.parametrize("style", ["%.18e", "%16.7e", "%f"])
def test_numbered_states_printed_as_floats(style):
    np.savetxt("table.txt", NUMBERED, style)
    model = read("table.txt", columns=OURS, start=1)
    assert repr(model.states) == "[1, 2, 3]" and repr(model.actions) == "[1, 2]"
    assert model.metrics["reward"].tolist() == R.ravel().tolist()


def test_states_in_an_index_without_a_name():
    pd.DataFrame(R, STATES, ACTIONS)[::-1].to_csv("wide.csv")
    assert described(paying("wide.csv")) == MACHINE
    pd.Series([5, 0, 1], STATES, name="reward").to_excel("one.xlsx", startrow=2, startcol=1)
    assert paying("one.xlsx").metrics["reward"].tolist() == [5, 5, 0, 0, 1, 1]
    assert "columns={'HEADING': 'state'}" in refusal(paying, saved(",Zustand,reward\n,ok,1\n"))


def test_a_numbered_index_is_not_guessed():
    saved(lines([OURS[:4], *(row[:4] for row in NUMBERED)]), "moves.csv")
    pd.DataFrame(R, [1, 2, 3], [1, 2]).to_csv("wide.csv")
    message = refusal(paying, "wide.csv")
    assert "states or row numbers" in message
    metrics = read_metrics("wide.csv", "reward", columns=advised(message, "columns"))
    assert read("moves.csv", metrics=metrics).metrics["reward"].tolist() == R.ravel().tolist()
    words = ["info", "moves.csv", "--metrics", "reward=wide.csv"]
    assert "--metrics-columns =state" in command(*words, status=2)
    assert "reward" in command(*words, "--metrics-columns", "=state")


def test_a_column_for_each_action_under_capitalised_headings():
    model = MDP.from_arrays(list(P), states=STATES, actions=["Keep", "Fix"])
    wide = [(state, *row) for state, row in zip(STATES, R)]
    for heading in (["State", "Keep", "Fix"], ["state", "KEEP", "fix"]):
        paid = model.replace(metrics={"reward": saved(lines([heading, *wide]))})
        assert paid.metrics["reward"].tolist() == R.ravel().tolist()
    assert "Did you mean 'fix'?" in refusal(paying, saved(lines([["state", "keep", "fixx"], *wide])))


@pytest.mark.parametrize(
    ("text", "paid"),
    [
        ("state,treatment,reward\nworn,fix,4\n", [0, 0, 0, 4, 0, 0]),
        ("state,action,s2,reward\nok,keep,worn,4\n", [1, 0, 0, 0, 0, 0]),
    ],
)
def test_a_column_of_names_is_not_taken_for_a_note(text, paid):
    columns = advised(refusal(paying, saved(text)), "columns")
    assert read("moves.csv", metrics=read_metrics("table.txt", columns=columns)).metrics["reward"].tolist() == paid


def test_notes_stay_notes():
    text = "state,action,name,why,reward\nok,keep,ok,worn,4\nbad,fix,bad,late,1\n"
    assert paying(saved(text)).metrics["reward"].tolist() == [4, 0, 0, 0, 0, 1]


def test_rewards_on_another_sheet():
    paid = pd.DataFrame(PAID, columns=["State", "Action", "Reward"])
    with pd.ExcelWriter("long.xlsx") as book:
        TABLE[OURS[:4]].to_excel(book, sheet_name="Moves")
        paid.to_excel(book, sheet_name="Rewards")
    words = ["long.xlsx", "--discount", 0]
    assert "--metrics FILE" in command("solve", *words, status=2)
    assert objective(*words, "--metrics", "long.xlsx", "--sheet", "Rewards") == pytest.approx(R.max(axis=1).mean())
    for rewards, index in ((paid, False), (pd.DataFrame(R, STATES, ACTIONS), True)):
        with pd.ExcelWriter("matrices.xlsx") as book:
            for action, matrix in zip(ACTIONS, P):
                pd.DataFrame(matrix, STATES, STATES).to_excel(book, sheet_name=action)
            rewards.to_excel(book, sheet_name="Rewards", index=index)
        assert described(read("matrices.xlsx")) == MACHINE


def test_policies_and_values_take_synonyms_and_an_index():
    model = read("moves.csv")
    assert read_policy(model, saved("s a p\nok keep 1\nworn fix 1\nbad fix 1\n")).actions == ["keep", "fix", "fix"]
    pd.Series([1, 2, 3], STATES, name="V")[::-1].to_csv("v.csv")
    assert read_values(model, "v.csv").tolist() == [1, 2, 3]
    message = refusal(read_policy, model, saved("ok,keep\n"))
    assert "a row of headings with 'state' and 'action'" in message and "columns=" not in message


def test_dates_and_truth_values_are_typed_as_they_are_shown():
    days = {state: datetime.datetime(2024, 1, day) for day, state in enumerate(STATES, 1)}
    TABLE.assign(state=TABLE.state.map(days), next_state=TABLE.next_state.map(days)).to_excel("days.xlsx")
    write(MDP.from_arrays(list(P), R, states=[(True, 0), (True, 1), (False, 1)]), "flags.npz")
    for path, start in (("days.xlsx", "2024-01-02"), ("days.xlsx", "2024-01-02 00:00:00"), ("flags.npz", "(true,1)")):
        assert objective(path, "--discount", 0, "--start", start) == 3


def test_a_gymnasium_table_from_json():
    table = {s: {a: [(P[a, s, t], t, R[s, a], False) for t in range(3)] for a in range(2)} for s in range(3)}
    model = MDP.from_gymnasium(json.loads(json.dumps(table)))
    assert np.array_equal(model.transitions.toarray(), P.transpose(1, 0, 2).reshape(6, 3))


@pytest.mark.parametrize("whole", [1, 100])
def test_a_rounded_transposed_matrix_is_not_taken_for_counts(whole):
    matrix = np.array([[33, 33, 33], [0, 50, 50], [0, 0, 100]]).T * whole / 100
    message = refusal(MDP.from_arrays, [matrix])
    assert f"sum to about {whole} instead" in message and "normalize" not in message


def test_advice_on_arrays():
    cube = np.dstack([*P, P[0]])
    assert advised(refusal(MDP.from_arrays, cube, action_axis=0), "action_axis") == 2
    assert ".squeeze()" in refusal(MDP.from_arrays, list(P), R[:, :1])
    named = pd.DataFrame(P[0], STATES, STATES)
    assert "index_col=0" in refusal(MDP.from_arrays, {"keep": named.reset_index()})
    assert "MDP.from_table" in refusal(MDP.from_arrays, {"ok": {"keep": {"ok": 1}}})
    assert "(state, action)" in refusal(paying, pd.DataFrame(R, STATES, ACTIONS).T.to_dict())


def test_advice_on_headings_and_options():
    path = saved(lines([["Zustand", *OURS[1:]], *ROWS]))
    assert (
        described(read(path, columns=advised(refusal(read, path, columns={"state": "Zustand"}), "columns"))) == MACHINE
    )
    assert "Markov chain" in refusal(read, saved("from,to,p\nok,ok,1\n"))
    wide = pd.DataFrame([(STATES[s], ACTIONS[a], *P[a, s]) for s, a in np.ndindex(3, 2)], columns=[*OURS[:2], *STATES])
    assert "pandas.melt" in refusal(MDP.from_table, wide)
    assert "columns=['state']" not in refusal(paying, saved("5\n0\n1\n"))
    assert "Did you mean 'columns'?" in refusal(read, "moves.csv", colums=OURS)
    assert "metrics={'reward'" in refusal(read, "moves.csv", rewards="r.csv")
    assert "read_metrics(path)" in refusal(read, "moves.csv", metrics="r.csv")
