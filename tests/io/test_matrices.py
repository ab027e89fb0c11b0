"""Workbooks with a sheet for each action."""

from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pytest
from machine import ACTIONS, MACHINE, STATES, P, R, advised, refusal
from models import described

from lpmdp import MDP, ModelError, read


def labelled(matrix, across, down=STATES, corner=None):
    return [[corner, *across], *([name, *row] for name, row in zip(down, np.asarray(matrix, object).tolist()))]


def sheets(**changes):
    usual = {action: labelled(matrix, STATES) for action, matrix in zip(ACTIONS, P)}
    return usual | {"reward": labelled(R, ACTIONS)} | changes


@pytest.fixture
def book(tmp_path):
    def save(pages):
        workbook = openpyxl.Workbook(write_only=True)
        for title, rows in pages.items():
            page = workbook.create_sheet(title)
            for row in rows:
                page.append(row)
        workbook.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


def test_as_people_lay_them_out(book):
    order = [2, 0, 1]
    names = [STATES[k] for k in order]
    shuffled = labelled(P[1][order][:, ::-1], ["BAD", "Worn", "ok"], names, "from \\ to")
    shuffled = [[*row, remark] for row, remark in zip(shuffled, ["Remarks", "costly", None, "idle"])]
    sparse = labelled([[f" {100 * p:g}% " if p else None for p in row] for row in P[0]], [f"{s} " for s in STATES])
    framed = [["Keep running", "May"], [], *([None, *row] for row in sparse[:2]), [], *([None, *r] for r in sparse[2:])]
    pages = {"Notes": [["Made by hand"], ["for", "the plant"]], "keep": framed, "fix": shuffled, "Empty": []}
    assert described(read(book(pages | {"Reward": labelled(R[:, ::-1], ["Fix", "KEEP"], corner="state")}))) == MACHINE


def test_numbered_states_a_missing_action_and_a_metric_by_state(book):
    numbers = [2, 10, 1]
    pages = {
        "0": labelled(P[0], list(map(str, numbers)), numbers),
        "1": labelled([[None] * 3, *P[1][1:]], numbers, numbers),
        "cost": labelled([[1, None], [2, 3], [4, 5]], [0, 1], numbers),
        "upkeep": labelled([[7], [8], [9]], ["per day"], numbers),
    }
    mdp = read(book(pages))
    assert mdp.pairs == [(1, 0), (1, 1), (2, 0), (10, 0), (10, 1)]
    assert (mdp.metrics["cost"].tolist(), mdp.metrics["upkeep"].tolist()) == ([4, 5, 1, 2, 3], [9, 9, 7, 8, 8])
    assert mdp.transitions[[2]].toarray().tolist() == [[0, 0.75, 0.25]]


def test_actions_that_are_named_like_the_states(book):
    pages = {state: labelled(np.eye(3)[[k] * 3], STATES) for k, state in enumerate(STATES)}
    tolls = labelled(np.arange(9).reshape(3, 3), STATES)
    assert "call the sheet 'metric toll'" in refusal(read, book(pages | {"toll": tolls}), normalize=True)
    assert read(book(pages | {"metric toll": tolls})).metrics["toll"].tolist() == list(range(9))


def test_a_sheet_that_is_no_part_of_the_model(book):
    path = book(sheets(inputs=[["wear", 0.25], ["price", 6]]))
    assert described(read(path, ignore=advised(refusal(read, path), "ignore"))) == MACHINE


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"fix": labelled(P[1], ["ok", "wron", "bad"])}, "'fix': There is no state 'wron'. Did you mean 'worn'"),
        ({"fix": labelled(np.c_[P[1], np.ones(3)], [*STATES, "sum"])}, "Remove any totals"),
        ({"fix": labelled(P[1][:2], STATES)}, "no rows for state 'bad'"),
        ({"fix": [row[::-1] for row in labelled(P[1], STATES, corner="from")]}, "down its first column are 0"),
        ({"fix": labelled(P[1].T, STATES)}, "transposed"),
        ({"fix": labelled(P[1] / 2, STATES)}, "(from sheet 'fix', line 2) sum to 0.5"),
        ({"fix": labelled([["=1-0"] * 3] * 3, STATES)}, "formulas"),
        ({"fix": labelled([[1, 0, 0], [1, "x", 0], [1, 0, 0]], STATES)}, "sheet 'fix', line 3, a cell holds 'x'"),
        ({"reward": labelled(R.T, STATES, ACTIONS)}, "Transpose it"),
        ({"reward": labelled(P[0], STATES)}, "There is no action 'ok'"),
        ({"reward": labelled([[1, None]] * 3, ACTIONS)}, "'reward' in state 'ok', action 'fix'"),
    ],
)
def test_faults(book, changes, words):
    assert words in refusal(read, book(sheets(**changes)))


def test_counts(book):
    assert described(read(book(sheets(fix=labelled(8 * P[1], STATES))), normalize=True)) == MACHINE


def test_the_action_last_as_in_matlab_and_r():
    cube = np.stack([P[0], P[1], np.eye(3)], axis=2)
    assert "action_axis=2 for [s, s', a]" in refusal(MDP.from_arrays, cube)
    mdp = MDP.from_arrays(cube, 10 * cube, action_axis=2)
    assert np.array_equal(mdp.transitions.toarray()[1::3], P[1]) and mdp.metrics["reward"][0] == 6.25


def test_damaged_sheets_are_read_or_refused(book):
    rng, cells, accepted = np.random.default_rng(3), [None, None, "ok", "fix", 0, 1, -1, "1,5", True, "#REF!", " "], 0
    for _ in range(80):
        pages = {title: [[*row, None] for row in [[None] * 4, *rows]] for title, rows in sheets().items()}
        for _ in range(rng.integers(1, 4)):
            row = pages[rng.choice(list(pages))][rng.integers(5)]
            row[rng.integers(len(row))] = cells[rng.integers(len(cells))]
        with suppress(ModelError):
            assert read(book(pages)).n_states == 3
            accepted += 1
    assert 0 < accepted < 60


def test_more_numbered_actions_than_numbered_states(tmp_path):
    with pd.ExcelWriter(tmp_path / "numbered.xlsx") as writer:
        for action in range(3):
            pd.DataFrame([[action / 4, 1 - action / 4]] * 2).to_excel(writer, sheet_name=str(action))
    assert read(tmp_path / "numbered.xlsx").transitions.toarray()[:, 0].tolist() == [0, 0.25, 0.5] * 2
