import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from models import described

from lpmdp.errors import ModelError
from lpmdp.io import read
from lpmdp.io.frame_writer import write_frame
from lpmdp.model import MDP
from lpmdp.model.frames import read_frame

CLEAN = """state,action,next_state,probability,cost,downtime
good,run,good,0.75,0,0
good,run,worn,0.25,4,0
worn,run,worn,1,-2.5,1.125
worn,service,good,1,1250,0.5
"""
HEAD, ROWS = CLEAN.split("\n", 1)
EXPECTED = described(
    MDP.from_pairs(
        [[0.75, 0.25], [0, 1], [1, 0]],
        [0, 1, 1],
        [0, 0, 1],
        states=["good", "worn"],
        actions=["run", "service"],
        metrics={"cost": [[0, 4], [0, -2.5], [1250, 0]], "downtime": [0, 1.125, 0.5]},
    )
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def load(tmp_path):
    def load(text, name="model.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / name, **options)

    return load


SAME = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "points for thousands": EUROPEAN.replace("1250", "1.250"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r").rstrip(),
    "capitals": "State, Action ,Next State,PROBABILITY,Cost,Downtime\n" + ROWS,
    "title": 'sep=,\nPress 4, the 12" line\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n  \n# remark\n"),
    "spaces": CLEAN.replace(",", " \xa0, "),
    "quotes": "\n".join(", ".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.split()),
    "percent and fraction": CLEAN.replace("0.75", "75 %").replace("0.25", "1/4"),
    "money": CLEAN.replace("1250", '"$1,250"').replace("-2.5", "(2.50)"),
    "typeset": EUROPEAN.replace("1250", "1\u202f250 €").replace("-", "\u2212"),
    "trailing commas": HEAD + "\n" + ROWS.replace("\n", ",,\n"),
    "notes": HEAD + ",why,Notes\n" + ROWS.replace(",4,0", ',4,0,"two\nlines"'),
    "row numbers": pd.read_csv(io.StringIO(CLEAN)).to_csv(),
    "repeated headings": CLEAN.replace("worn,service", HEAD + "\nworn,service"),
    "a row commented out": CLEAN + "#worn,scrap,good,1,5,0\n# good,idle,good,1,0,0",
    "a state commented out": CLEAN + "#old,run,old,1,5,0\n# old,fix,good,1,0,0",
    "a comment with commas": CLEAN.replace("worn,run", "#costs, in euros\n# a, b, c, d, e, f, g, h\nworn,run"),
    "a numbered row commented out": pd.read_csv(io.StringIO(CLEAN)).to_csv() + "#4,worn,scrap,good,1,5,0",
    "CRAAM": '"idstatefrom","idaction","idstateto","probability",cost,downtime\n' + ROWS,
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_same_as_a_clean_file(load, text):
    assert described(load(text)) == EXPECTED


def test_repeated_outcomes_add_up(load):
    mdp = load(CLEAN.replace("good,run,good,0.75", "good,run,good,0.5") + "good,run,good,0.25,0,0")
    outcomes = [("good", False, 0.5, 0), ("worn", False, 0.25, 4), ("good", False, 0.25, 0)]
    paid = EXPECTED["by outcome"]["cost"] | {("good", "run"): outcomes}
    assert described(mdp) == EXPECTED | {"by outcome": {"cost": paid}}


@pytest.mark.parametrize(
    ("good", "worn", "names"),
    [
        ("NA", "null", ["NA", "null"]),
        ("007", "7", ["007", "7"]),
        ("양호", "마모", ["양호", "마모"]),
        ("10", "2", [2, 10]),
        ("#1", "#2", ["#1", "#2"]),
        ("#worn", "worn", ["#worn", "worn"]),
        ("Aa", "AA", ["Aa", "AA"]),
        ("1", "scrap", [1, "scrap"]),
        ("1.1", "1.10", ["1.1", "1.10"]),
        ('"(0,1)"', '"(1, 1)"', [(0, 1), (1, 1)]),
    ],
)
def test_names(load, good, worn, names):
    assert repr(load(CLEAN.replace("good", good).replace("worn", worn)).states) == repr(names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.25", "0.05"), r"'good', action 'run' \(from line 2\) sum to 0.8"),
        (CLEAN.replace("good,run,worn", "good,Run,worn"), r"rest may be in state 'good', action 'Run' \(from line 3"),
        (CLEAN.replace("service,good", "service,godo"), "'godo'.*line 5.*Did you mean 'good'.*terminal"),
        (CLEAN.replace("0.75", "1.25").replace("0.25", "-0.25"), "line 3.*'good'.*'run'.*-0.25"),
        ("Title\n\n" + CLEAN.replace("1.125", "1.l25"), "line 6, column 'downtime' holds '1.l25'"),
        (SAME["notes"].replace("1250", "?"), "line 6, column 'cost'"),
        (CLEAN.replace("1250", ""), "line 5, column 'cost' is blank"),
        (CLEAN.replace("1250", "nan"), "line 5, column 'cost' holds 'nan'"),
        (CLEAN.replace("1250", "1/0"), "line 5"),
        (CLEAN.replace("downtime", "downtime,co2"), "line 2, column 'co2' is blank"),
        (HEAD + "\na,b,a,1,3,5 hours", "'5 hours'.*no unit"),
        (HEAD + '\na,b,a,1,"1,250",0', "line 2.*1.25 or 1250"),
        (HEAD.replace(",", ";") + "\na;b;a;1;1.250;0", "line 2.*1.25 or 1250"),
        (EUROPEAN.replace("0,5", "0.5"), "line 4.*1.125 or 1125"),
        (CLEAN.replace("0.75", "0,75"), "line 2.*no heading"),
        (CLEAN.replace("worn,service", ",service"), "line 5, column 'state' is blank"),
        (CLEAN.replace("worn,service", '"worn,service'), "quote.*line 5"),
        (CLEAN.replace("probability", "probabilty"), "Line 1.*no column 'probability'.*'probabilty'"),
        (CLEAN.replace("downtime", "cost"), "2 columns called 'cost'"),
        (CLEAN.replace("downtime", "idoutcome"), "idoutcome.*3 models"),
        (CLEAN.replace("downtime", "state:start"), "line 5.*same for all rows of a state"),
        (CLEAN.replace("downtime", "terminated"), "line 4.*true or false"),
        (HEAD, "no rows"),
        ("", "empty"),
        (CLEAN.replace("service", "révision").encode("cp1252"), "Line 5.*encoding="),
        (CLEAN.encode("utf-16-le"), "Line 1.*UTF-16"),
        (CLEAN + "," * 5000, "limits"),
        (HEAD + "," * 1000 + "\n" * 100_000, "limits"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_messages(load, text, message):
    with pytest.raises(ModelError, match=message):
        load(text)


def test_the_remedies_that_messages_name(load):
    assert load(HEAD + '\na,b,a,1,"1,250",0', decimal=",").metrics["cost"][0] == 1.25
    assert load(HEAD + '\na,b,a,1,"1,250",0', decimal=".").metrics["cost"][0] == 1250
    assert described(load(CLEAN.encode("utf-16"), encoding="utf-16")) == EXPECTED
    assert list(load(CLEAN.replace("1.125", "?"), ignore=["downtime"]).metrics) == ["cost"]
    assert load(CLEAN.replace("service,good", "service,sold"), terminal="sold").terminal.tolist() == [0, 0, 1]


def test_data_frames():
    frame = pd.read_csv(io.StringIO(CLEAN))
    before = frame.copy()
    forms = frame, frame.astype("category"), frame.convert_dtypes(), frame.astype(str), frame.to_dict("list")
    for form in (*forms, frame.set_index(["state", "action"]), frame.reindex(range(6))):
        assert described(MDP.from_table(form)) == EXPECTED
    assert frame.equals(before)
    assert described(MDP.from_table(frame.assign(checked=np.datetime64("2020-01-01", "ns")))) == EXPECTED
    with pytest.raises(ModelError, match=r"row 0, column 'wait'.*no unit"):
        MDP.from_table(frame.assign(wait=np.timedelta64(5, "ns")))
    with pytest.raises(ModelError, match="row 2, column 'cost' is blank"):
        MDP.from_table(frame.replace(-2.5, np.nan))


def test_columns_that_pandas_typed_differently_name_the_same_states():
    frame = pd.read_csv(io.StringIO("state,action,next_state,probability\n0,1,1,1\n,,,\n1,1,end,1"))
    assert MDP.from_table(frame, terminal="end").transitions.toarray().tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "plan.xlsx"
    book.active["A1"] = "Read me"
    page = book.create_sheet("Plan")
    for row in [["Press 4"], [], HEAD.title().split(","), *pd.read_csv(io.StringIO(CLEAN)).to_numpy().tolist()]:
        page.append([None, *row])
    page["E4"] = "3/4"
    book.save(path)
    assert described(read(path)) == EXPECTED
    book.copy_worksheet(page)["E5"] = pd.Timestamp("2020-01-04").to_pydatetime()
    book.save(path)
    assert described(read(path, sheet="Plan")) == EXPECTED
    for sheet, message in [(None, "Choose one"), ("Plan Copy", "line 5.*into a date"), ("Pln", "mean 'Plan'")]:
        with pytest.raises(ModelError, match=message):
            read(path, sheet=sheet)


def test_formulas_stay_text(tmp_path):
    names = ["=1+1", "+A1", "-A1", "@x", "'=x", "#N/A", "it's", "-3", "\t=1+1", "\n=1", " =1", "'\t1"]
    for suffix in (".csv", ".tsv", ".xlsx", ".parquet"):
        write_frame(pd.DataFrame({"state": names, "=v": -1.5}), tmp_path / f"t{suffix}")
        frame = read_frame(tmp_path / f"t{suffix}", ["state"])
        assert list(frame["state"]) == names and float(frame["=v"].iloc[0]) == -1.5
    assert (tmp_path / "t.csv").read_text().startswith("state,'=v\n'=1+1,-1.5\n'+A1,-1.5\n'-A1,-1.5\n'@x")
    page = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert {cell.data_type for cell in (*page["A"], page["B1"])} == {"s"}


def test_the_example_plan():
    plan = read(Path(__file__).parents[2] / "examples" / "maintenance.csv", start="new")
    assert plan.n_states == 7 and list(plan.metrics) == ["cost", "downtime"]
