"""Tables that could be taken for another model, and files that are damaged."""

import io
import random
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pytest
from models import described

from lpmdp import (
    MDP,
    Discounted,
    ModelError,
    gallery,
    read,
    read_policy,
    read_q,
    read_values,
    solve,
    write,
    write_result,
)
from lpmdp.distributed import Block, files, write_block
from lpmdp.io.frame_writer import write_frame

HEAD = "state,action,next_state,probability,reward"
MACHINE = f"{HEAD}\nok,keep,bad one,1,6\nok,fix,ok,1,2\nbad one,keep,bad one,1,-2\nbad one,fix,ok,1,-5\n"
TABLES = ["csv", "tsv", "xlsx", "parquet"]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "table.csv").write_text(text, "utf-8")
        return tmp_path / "table.csv"

    return save


def corridor(heading, no="false", yes="true"):
    """Worth -1 + 10 / 2 if the second step ends the episode."""
    return f"{HEAD},{heading}\nA,go,B,1,-1,{no}\nB,go,G,1,10,{yes}\nG,go,B,1,-1,{no}\n"


@pytest.mark.parametrize("heading", ["Terminated", " TERMINATED ", "done", "Done", "is_done", "dones", "done?"])
@pytest.mark.parametrize("flags", [("False", "True"), ("no", " YES"), ("0", "1"), ("", "1"), ("N", "Y")])
def test_a_column_that_ends_the_episode(saved, heading, flags):
    text = corridor(heading, *flags)
    for mdp in (read(saved(text), start="A"), MDP.from_table(pd.read_csv(io.StringIO(text)), start="A")):
        assert list(mdp.metrics) == ["reward"] and solve(mdp, Discounted(0.5)).objective == pytest.approx(4)


@pytest.mark.parametrize(
    ("heading", "flags"),
    [("terminal", ("no", "yes")), ("Is Terminal", ("0", "1")), ("done", ("0.0", "1.0")), ("start", ("0", "1"))]
    + [(heading, ("False", "True")) for heading in ("episode_end", "game_over", "GameOver", "finished", "truncated")],
)
def test_a_doubtful_column_is_refused_and_each_remedy_works(saved, heading, flags):
    with pytest.raises(ModelError, match=f"'{heading}' could mean.*'metric:{heading}'.*ignore"):
        read(saved(corridor(heading, *flags)))
    assert list(read(saved(corridor(heading, *flags)), ignore=[heading]).metrics) == ["reward"]
    assert read(saved(corridor(f"metric:{heading}", *flags))).metrics[heading].tolist() == [0, 1, 0]
    assert read(saved(corridor("terminated", *flags))).endings.nnz == 1
    assert read(saved(corridor("state:terminal", *flags))).terminal.tolist() == [0, 1, 0]


@pytest.mark.parametrize("heading", ["done", "terminal", "start"])
def test_a_column_of_counts_is_a_metric(saved, heading):
    assert read(saved(corridor(heading, "1", "3"))).metrics[heading].tolist() == [1, 3, 1]


def test_optional_headings_in_any_case(saved):
    text = (
        f"{HEAD},State: Start,STATE:TERMINAL,Label : Goal,Model:Discount\na,go,b,1,1,1,no,no,0.5\nb,go,b,1,0,0,y,y,0.5"
    )
    mdp = read(saved(text))
    assert (list(mdp.metrics), mdp.start.tolist(), mdp.has_start, mdp.discount) == (["reward"], [1, 0], True, 0.5)
    assert mdp.labels["Goal"].tolist() == mdp.terminal.tolist() == [False, True]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("bad one,keep", "Bad one,keep", r"'Bad one' \(line 4\) and 'bad one' \(line 5\) differ only"),
        ("bad one,keep,bad one", "Bad one,keep,Bad one", "differ only"),
        ("bad one,keep", "bad  one,keep", "differ only"),
        ("bad one,keep", "bad one\u200b,keep", "differ only"),
        ("bad one,fix", "bad one,Fix", r"actions 'fix' \(line 3\) and 'Fix' \(line 5\)"),
        ("bad one,fix", "#N/A,fix", "line 5, '#N/A' could begin a comment or be a name"),
    ],
)
def test_a_slip_is_refused_unless_it_is_meant(saved, old, new, message):
    text = MACHINE.replace(old, new)
    with pytest.raises(ModelError, match=message):
        read(saved(text))
    column = text.replace("\n", ",true\n").replace("reward,true", "reward,model:exact_names")
    for mdp in (read(saved(text), exact_names=True), read(saved(column))):
        assert tuple(new.split(",")[:2]) in mdp.pairs and list(mdp.metrics) == ["reward"]


def test_comments_in_a_data_frame_and_before_any_column(saved):
    clean = described(read(saved(MACHINE)))
    assert described(MDP.from_table(pd.read_csv(io.StringIO(MACHINE + "#ok,sell,ok,1,9\n# in euros")))) == clean
    frame = pd.read_csv(io.StringIO(MACHINE + "ok,fix,ok,1,6"))
    for first in frame.columns:
        *lines, last = frame[[first, *frame.columns.drop(first)]].to_csv(index=False).splitlines()
        assert described(read(saved("\n".join([*lines, "#" + last])))) == clean


@pytest.mark.parametrize("suffix", TABLES)
@pytest.mark.parametrize("states", [["a", "A"], ["#a", "a"], ["# a", "b"], ["a b", "ab"]])
def test_a_written_table_reads_back_whole(tmp_path, suffix, states):
    metrics = dict.fromkeys(["done", "terminal", "Terminated", "start", "label:x", "metric:y"], (0, 1))
    mdp = MDP.from_pairs([[0, 1], [0, 1]], [0, 1], [0, 1], states=states, actions=["go", "Go"], metrics=metrics)
    write(mdp, tmp_path / f"model.{suffix}")
    assert described(read(tmp_path / f"model.{suffix}")) == described(mdp)


@pytest.mark.parametrize(
    ("text", "options", "n_pairs"),
    [
        (f"ticket,{HEAD}\nnone,a,dear,a,1,10\n#2,a,cheap,a,1,1", {}, 2),
        (f"ticket,{HEAD}\n1,a,dear,a,1,10\n#2,a,cheap,a,1,1", {"ignore": "ticket"}, 2),
        (f"note,{HEAD}\nx,a,dear,a,1,10\n# x,a,cheap,a,1,1", {}, 2),
        (f"{HEAD}\ngood,run,good,1,1\n#good,sell,#sold,1,0\n#sold,wait,#sold,1,0", {}, 3),
        (f"{HEAD}\n# 1,ship,dock,1,50\ndock,wait,dock,1,1", {}, 2),
        (f"{HEAD}\n#1,run,#1,1,1\n##1,sell,#1,1,0", {}, 2),
        (f"{HEAD}\na,run,#1,1,1\n#1,run,a,1,1\n#a,sell,a,1,0", {}, 3),
    ],
)
def test_a_whole_row_is_not_dropped_in_doubt(saved, text, options, n_pairs):
    with pytest.raises(ModelError, match=r"could begin a comment.*delete it.*exact_names=True"):
        read(saved(text), **options)
    assert read(saved(text), exact_names=True, **options).n_pairs == n_pairs


@pytest.mark.parametrize("heading", ["ticket", ""])
def test_rows_that_all_begin_with_a_number_sign_are_data(saved, heading):
    assert read(saved(f"{heading},{HEAD}\n#1,a,dear,a,1,10\n\n#2,a,cheap,a,1,1")).n_pairs == 2


def test_a_slip_does_not_make_a_row_a_comment(saved):
    with pytest.raises(ModelError, match="line 3"):
        read(saved(f"ticket,{HEAD}\nnone,a,dear,a,1,10\n#2,a,cheap,a,,1"))


def first_release(path, first, metric):
    """Writes a table as version 0.1.0 did, and returns its model."""
    states, paid = [first, "a", "b"], [0.0, 1.0, 0.0]
    columns = {"state": states, "action": [0, 0, 1], "next_state": ["a", "b", "a"], "probability": 1.0, metric: paid}
    write_frame(pd.DataFrame(columns | {"label:up": [True, False, False]}), path)
    options = {"states": states, "metrics": {metric: paid}, "labels": {"up": [first]}}
    return MDP.from_pairs(np.eye(3)[[1, 2, 1]], [0, 1, 2], [0, 0, 1], **options)


@pytest.mark.parametrize("suffix", TABLES)
@pytest.mark.parametrize(
    ("first", "metric"),
    [(first, "cost") for first in ("# new", "#a", "B")]
    + [("new", metric) for metric in ("done", "end", "start", "Label:x", "State: Start")],
)
def test_a_table_of_the_first_release_opens_whole_or_says_how(tmp_path, suffix, first, metric):
    mdp = first_release(path := tmp_path / f"model.{suffix}", first, metric)
    if suffix == "xlsx":
        assert described(read(path)) == described(mdp)
        openpyxl.load_workbook(path).save(path)  # now anyone may have typed in it
    with pytest.raises(ModelError, match="exact_names=True"):
        read(path)
    assert described(read(path, exact_names=True)) == described(mdp)


def test_floats_under_done_are_doubtful_in_a_data_frame():
    with pytest.raises(ModelError, match="'done' could mean"):
        MDP.from_table(pd.read_csv(io.StringIO(corridor("done", "0.0", "1.0"))))


def test_comments_in_tables_of_results(saved):
    mdp = MDP.from_arrays([np.eye(2)] * 2, states=["#1", "b"], actions=["x", "y"])
    policy = read_policy(mdp, saved("state,action\n# new, as of May, too\n#1,y\n##1,x\n#b,y\nb,x"))
    assert policy.probabilities.tolist() == [[0, 1], [1, 0]]
    assert read_values(mdp, saved("Value,State\n#9,b\n1,#1\n2,b")).tolist() == [1, 2]
    q = read_q(mdp, saved("state,action,q\n#1,x,1\n#1,y,2\n#b,x,9\nb,x,3\nb,y,4"))
    assert q.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ModelError, match=r"no state 'B'\. Did you mean 'b'"):
        read_policy(mdp, saved("state,action\n#1,y\nB,x"))


@pytest.mark.parametrize("suffix", [*TABLES, "json"])
def test_text_behind_a_tab_or_a_return_stays_text_and_reads_back(tmp_path, suffix):
    states = ["\t=1+1", "=1+1", "\r=2+2", " =3", "\r\n@x", "a\rb"]
    mdp, path = MDP.from_arrays([np.eye(6)], np.arange(6), states=states), tmp_path / f"plan.{suffix}"
    write_result(solve(mdp, Discounted(0.5)), path)
    assert read_values(mdp, path) == pytest.approx(2 * np.arange(6))
    if suffix == "csv":
        assert pd.read_csv(path).state[:5].tolist() == ["'" + state for state in states[:5]]
    if suffix == "xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(path).active["A"]} == {"s"}


def test_damaged_text_in_parquet(tmp_path):
    path = tmp_path / "model.parquet"
    pd.read_csv(io.StringIO(MACHINE)).to_parquet(path, compression=None)
    path.write_bytes(path.read_bytes().replace(b"keep", b"ke\xffp"))
    with pytest.raises(ModelError, match=r"not a whole \.parquet"):
        read(path)


@pytest.mark.parametrize("damage", [b"(3, ", b"(3,(", b"(-3,", b"[3,]"])
def test_a_damaged_array(tmp_path, damage):
    np.save(path := tmp_path / "policy.npy", [0, 0, 1])
    path.write_bytes(path.read_bytes().replace(b"(3,)", damage))
    for reader in (read_policy, read_values, read_q):
        with pytest.raises(ModelError, match=r"policy\.npy"):
            reader(gallery.forest(), path)


def test_damaged_text_in_an_array(tmp_path):
    np.save(path := tmp_path / "policy.npy", ["wait", "wait", "cut"])
    assert read_policy(gallery.forest(), path).probabilities.tolist() == [[1, 0], [1, 0], [0, 1]]
    path.write_bytes(path.read_bytes().replace(b"c\0\0\0", b"c\0\0\x7f"))
    with pytest.raises(ModelError, match=r"policy\.npy"):
        read_policy(gallery.forest(), path)


def test_a_damaged_archive_of_outcomes(tmp_path):
    write(gallery.queue(2), path := tmp_path / "model.npz")
    whole, rng = path.read_bytes(), random.Random(0)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for absent in (name for name in parts if name.startswith("outcomes")):
        with zipfile.ZipFile(path, "w") as archive:
            for name in parts.keys() - {absent}:
                archive.writestr(name, parts[name])
        with pytest.raises(ModelError, match="not a whole"):
            read(path)
    for place in rng.sample(range(len(whole)), 200):
        path.write_bytes(whole[:place] + rng.randbytes(1) + whole[place + 1 :])
        with suppress(ModelError):
            assert described(read(path)) == described(gallery.queue(2))


def test_a_damaged_block(tmp_path):
    write_block(path := tmp_path / "block.npz", Block(np.eye(3), [0, 1, 2], [0, 0, 0]), range(3), 3)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for damaged in (parts["terminal.npy"].replace(b"(3,)", b"(3, "), b"text"):
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (parts | {"terminal.npy": damaged}).items():
                archive.writestr(name, content)
        with pytest.raises(ModelError, match="not a whole file"):
            files._joined([path], 3)
