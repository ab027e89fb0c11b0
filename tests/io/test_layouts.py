"""Long tables under other headings or none, and metrics in a table of their own."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from machine import ACTIONS, MACHINE, OURS, ROWS, STATES, P, R, advised, command, lines, mutated, objective, refusal
from models import described

from lpmdp import MDP, ModelError, read, read_metrics

THEIRS = ["Zustand", "Wahl", "Folge", "Chance", "Gewinn"]
MOVES = [row[:4] for row in ROWS]
PAID = [(STATES[s], ACTIONS[a], R[s, a]) for s, a in np.ndindex(3, 2)]
WIDE = [("state", *ACTIONS), *((state, *row) for state, row in zip(STATES, R))]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(lines([OURS[:4], *MOVES]), "moves.csv")


def saved(text, name="model.csv", encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return name


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " ", "   ", " \t ", "\xa0"])
@pytest.mark.parametrize(
    "heading", ["from_state,action,to_state,prob,reward", "From,Choice,To,Probability,Rewards", "s,a,s\u2032,p,r"]
)
def test_synonyms(heading, delimiter):
    table = lines([heading.split(","), *ROWS[:4], heading.split(","), *ROWS[4:]], delimiter)
    for above in ("", "The machine, as of May\n\n", "# from state a to p\n" * (delimiter == ",")):
        assert described(read(saved(above + table))) == MACHINE
    assert described(MDP.from_table(pd.DataFrame(ROWS, columns=heading.split(",")))) == MACHINE


def test_a_synonym_beside_the_usual_heading_is_a_metric():
    rows = [(*row, 1, 2, 3) for row in MOVES]
    assert list(read(saved(lines([[*OURS[:4], "p", "r", "next"], *rows]))).metrics) == ["p", "r", "next"]


def test_two_synonyms_for_one_column_are_not_guessed():
    path = saved(lines([["from", "action", "to", "p", "reward", "source"], *((*row, "manual") for row in ROWS)]))
    assert "columns={'HEADING': 'state'}" in refusal(read, path)
    assert described(read(path, columns={"from": "state"})) == MACHINE


def test_blanks_with_quotes_margins_and_comments():
    text = (
        '  state  action next_state probability\n# a remark of 5 words\n "a b"\tgo  "a b" 1  \n\n# "a b" stop "a b" 1\n'
    )
    assert read(saved(text, "model.txt")).pairs == [("a b", "go")]


@pytest.mark.parametrize("delimiter", [",", " "])
def test_headings_as_numpy_writes_them(delimiter):
    np.savetxt("m.txt", [[0, 0, 1, 1, 5], [1, 0, 1, 1, 7]], "%g", delimiter, header=delimiter.join(OURS))
    assert read("m.txt").metrics["reward"].tolist() == [5, 7]


def test_headings_of_ones_own():
    frame, columns = pd.DataFrame(ROWS, columns=THEIRS), dict(zip(map(str.lower, THEIRS), OURS))
    frame.to_csv("m.csv", index=False), frame.to_excel("m.xlsx", startrow=2), frame.to_parquet("m.parquet")
    for path in ("m.csv", "m.xlsx", "m.parquet"):
        assert described(read(path, columns=columns)) == MACHINE
        assert "Did you mean 'Gewinn'" in refusal(read, path, columns=columns | {"Gewin": "cost"})
    assert described(MDP.from_table(frame, columns=columns)) == MACHINE
    assert list(MDP.from_table(frame, columns=columns | {"gewinn": "CO2"}).metrics) == ["CO2"]
    swapped = pd.DataFrame([(t, a, s, p, r) for s, a, t, p, r in ROWS], columns=OURS)
    assert described(MDP.from_table(swapped, columns={"state": "next_state", "next_state": "state"})) == MACHINE


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "  "])
def test_no_headings(delimiter):
    table = lines(ROWS, delimiter)
    table = table.replace(".", ",") if delimiter == ";" else table
    assert advised(refusal(read, saved(table)), "columns") == OURS
    for above in ("", "Machine\n\n", "# made in May, by hand\n", lines([OURS], delimiter)):
        assert described(read(saved(above + table), columns=OURS)) == MACHINE


def test_no_headings_in_other_containers():
    pd.DataFrame(ROWS).to_excel("m.xlsx", header=False, index=False, startrow=1, startcol=2)
    pd.DataFrame(ROWS, columns=THEIRS).to_parquet("m.parquet")
    for mdp in (read("m.xlsx", columns=OURS), read("m.parquet", columns=OURS), MDP.from_table(ROWS, columns=OURS)):
        assert described(mdp) == MACHINE


def test_a_list_that_does_not_fit():
    assert "rows have 5 cells" in refusal(read, saved(lines(ROWS)), columns=OURS[:4])
    assert "has 5 columns" in refusal(MDP.from_table, ROWS, columns=OURS[:4])
    assert "lacks 'probability'" in refusal(read, "model.csv", columns=["state", "action", "next", "x", "y"])
    assert "Give a dict" in refusal(read, "model.csv", columns="state,action")
    assert "line 1" in refusal(read, saved(lines([("ok", "sell", "ok", 1), *ROWS])), columns=OURS)
    assert "Begin the line with #" in refusal(read, saved(lines([THEIRS, *ROWS])), columns=OURS)
    assert described(read(saved("#" + lines([THEIRS, *ROWS])), columns=OURS)) == MACHINE


def test_a_matrix_is_called_one():
    frames = {action: pd.DataFrame(matrix, STATES, STATES) for action, matrix in zip(ACTIONS, P)}
    for action, frame in frames.items():
        frame.to_csv(f"{action}.csv")
        assert "This is a matrix" in refusal(read, f"{action}.csv")
        assert "This is a matrix" in refusal(MDP.from_table, frame)
    assert "This is a matrix" in refusal(read, saved(lines(P[0], " ")))
    followed = {action: pd.read_csv(f"{action}.csv", index_col=0) for action in ACTIONS}
    assert described(MDP.from_arrays(followed, R)) == MACHINE


def test_metrics_by_pair_in_every_form():
    frame = pd.DataFrame(PAID[::-1], columns=["State", "Action", "Reward"])
    series = frame.set_index(["State", "Action"])["Reward"]
    frame.to_excel("r.xlsx", index=False), frame.to_parquet("r.parquet")
    short, wide = saved(lines([["s", "a", "r"], *PAID], " "), "r.txt"), saved(lines(WIDE), "wide.csv")
    noted = frame.assign(cost=1, note="by hand")
    for given in (frame, noted, series, series.to_dict(), "r.xlsx", Path("r.parquet"), short, wide, pd.read_csv(wide)):
        assert described(read("moves.csv", metrics={"reward": given})) == MACHINE
        assert described(MDP.from_arrays(list(P), given, states=STATES, actions=ACTIONS)) == MACHINE
        assert described(read("moves.csv").replace(metrics={"reward": given})) == MACHINE
    assert described(read("moves.csv", metrics=read_metrics(short))) == MACHINE


def test_metrics_by_state_and_by_transition():
    by_state = saved("state;upkeep;noise\nbad;2,5;1\n# ok;9;9\n", "s.csv")
    mdp = read("moves.csv", metrics=read_metrics(by_state), terminal="bad")
    assert mdp.metrics["upkeep"].tolist() == [0, 0, 0, 0, 2.5, 2.5] and list(mdp.metrics) == ["upkeep", "noise"]
    for given in (saved("from,action,to,cost\nok,keep,worn,8\nok,keep,bad,99\n"), {("ok", "keep", "worn"): 8}):
        mdp = read("moves.csv", metrics={"cost": given})
        assert mdp.metrics["cost"].tolist() == [2, 0, 0, 0, 0, 0] and mdp.outcomes.metrics["cost"].max() == 8


def test_keys_that_are_states_stay_states():
    grid = MDP.from_arrays([np.eye(2)], states=[(0, 0), (0, 1)], actions=["go"], metrics={"a": {(0, 1): 3}})
    assert grid.metrics["a"].tolist() == [0, 3]
    for given in ({((0, 1), "go"): 3}, saved('state,action,b\n"0,1",go,3\n')):
        assert grid.replace(metrics={"b": given}).metrics["b"].tolist() == [0, 3]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("state,reward\nwron,1\n", "line 2: There is no state 'wron'. Did you mean 'worn'"),
        ("state,action,reward\nok,fix,1\nok,fix,1\nok,fix,2\n", "1 in line 3 and 2 in line 4"),
        ("state,action,reward\nok,fix,1\nbad,fix,\n", "line 3, column 'reward' is blank"),
        ("state,next_state,reward\nok,ok,1\n", "no 'action'"),
        ("state,x,y\nok,1,2\n", "no column 'reward'"),
        ("state,action\nok,fix\n", "no column of numbers"),
        ("ok,1\nbad,2\n", "read_metrics(path, 'reward', ...)"),
    ],
)
def test_faults_in_a_table_of_metrics(text, words):
    message = refusal(read, "moves.csv", metrics={"reward": saved(text, "r.csv")})
    assert words in message and "r.csv" in message


def test_the_command():
    question = ["--discount", 0.5, "--start", "bad"]
    best = objective(saved(lines([OURS, *ROWS])), *question)
    bare, paid = saved(lines(MOVES), "bare.csv"), saved(lines(PAID), "paid.csv")
    assert "--columns state,action,next_state,probability." in command("info", bare, status=2)
    model = [bare, "--columns", ",".join(OURS[:4])]
    assert "--metrics-columns state,action,reward" in command("info", *model, "--metrics", paid, status=2)
    assert objective(*model, "--metrics", paid, "--metrics-columns", "state,action,reward", *question) == best
    wide = saved(lines(WIDE), "wide.csv")
    assert "--metrics reward=FILE" in command("info", *model, "--metrics", wide, status=2)
    assert objective(*model, "--metrics", f"reward={wide}", *question) == best
    renames = [f"--column={theirs}={ours}" for theirs, ours in zip(THEIRS, OURS)]
    second = saved(lines([["Zustand", "Wahl", "Gewinn"], *PAID]), "de.csv")
    assert objective(saved(lines([THEIRS, *ROWS])), *renames, "--metrics", second, *question) == best
    assert "--metrics-columns HEADING=state" in command("info", *model, "--metrics", second, status=2)
    model += ["--metrics", second, "--metrics-columns"]
    assert "--metrics-columns wahl=action" in command("info", *model, "Zustand=state,Gewinn=reward", status=2)
    assert objective(*model, "Zustand=state,Wahl=action,Gewinn=reward", *question) == best
    model = model[:3]
    assert "destroy" in command("solve", *model, "--metrics", f"reward={wide}", "-o", wide, *question, status=2)


def test_encoding_and_sheet_reach_every_file():
    policy = [("state", "action"), ("ok", "keep"), ("worn", "fix"), ("bad", "fix")]
    saved(lines([OURS, *ROWS]), encoding="utf-16"), saved(lines(policy), "p.csv", "utf-16")
    command("check", "model.csv", "--policy", "p.csv", "--discount", 0.9, "--encoding", "utf-16")
    with pd.ExcelWriter("book.xlsx") as book:
        sheets = {"moves": [OURS[:4], *MOVES], "paid": [("state", "action", "reward"), *PAID], "plan": policy}
        for title, rows in sheets.items():
            pd.DataFrame(rows).to_excel(book, sheet_name=title, header=False, index=False)
    everything = ["check", "book.xlsx", "--metrics", "book.xlsx", "--policy", "book.xlsx", "--discount", 0.9]
    command(*everything, "--sheet", "moves", "--sheet", "paid", "--sheet", "plan")
    command("check", "model.csv", "--encoding", "utf-16", "--policy", "book.xlsx", "--sheet", "plan", "--discount", 0.9)
    assert "Did you mean 'plan'" in command(*everything, "--sheet", "plans", status=2)


def test_damaged_tables_are_read_or_refused():
    rng = np.random.default_rng(16)
    pieces = [b"", b" ", b"\t", b",", b'"', b"#", b"\n", b"1e999", b"-", b"state", b"\xff", b"p"]
    tables = [lines([["s", "a", "s'", "p", "r"], *ROWS], " "), lines(ROWS, " "), lines(ROWS), lines(WIDE)]
    calls = [{}, {"columns": OURS}, {"columns": OURS}, None]
    accepted = 0
    for trial in range(240):
        Path("x.txt").write_bytes(mutated(tables[trial % 4].encode(), rng, pieces))
        with suppress(ModelError):
            options = calls[trial % 4]
            mdp = read("moves.csv", metrics={"reward": "x.txt"}) if options is None else read("x.txt", **options)
            assert np.allclose(mdp.transitions.sum(axis=1), 1)
            accepted += 1
    assert 10 < accepted < 200


@pytest.mark.parametrize(
    ("text", "key", "as_key", "as_metric"),
    [
        ("state,u,reward\n0,1,8\n", "action", [0, 8, 0, 0], [8, 8, 0, 0]),
        ("state,action,u,reward\n0,1,1,8\n", "next_state", [0, 2, 0, 0], [0, 8, 0, 0]),
    ],
)
def test_numbers_under_an_unknown_heading_may_be_names(text, key, as_key, as_metric):
    def rewards(metrics):
        return MDP.from_pairs([[0.75, 0.25]] * 4, [0, 0, 1, 1], [0, 1, 0, 1], metrics=metrics).metrics

    for metrics in (read_metrics(saved(text)), {"reward": "model.csv"}, {"reward": pd.read_csv("model.csv")}):
        assert f"could be the {key} or a metric" in (message := refusal(rewards, metrics))
    assert rewards(read_metrics("model.csv", columns=advised(message, "columns")))["reward"].tolist() == as_key
    both = rewards(read_metrics(saved(text.replace(",u,", ",metric:u,"))))
    assert (both["reward"].tolist(), (8 * both["u"]).tolist()) == (as_metric, as_metric)
    assert rewards(read_metrics(saved(text.replace("1,8", "2,8"))))["reward"].tolist() == as_metric


@pytest.mark.parametrize("title", ["s,a,to,p\n", "# columns: id, from, a, to, p\n\n"])
def test_synonyms_above_the_usual_headings_are_a_title(title):
    for delimiter in ",\t":
        assert described(read(saved(title + lines([OURS, *ROWS], delimiter)))) == MACHINE
