import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import lpmdp
from lpmdp.cli import main

PAVEMENT = Path(__file__).parents[2] / "examples" / "pavement.csv"
QUESTION = ["--horizon", "4", "--minimize", "user_cost", "--limit", "spending <= 60000 in each period"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(PAVEMENT, "rural.csv")
    Path("units.csv").write_text("road;Model;Condition;count\n=A1;rural;fair;5\nB;urban;good;3\n")


def run(*words, status=0):
    words = ["fleet", "units.csv", "rural.csv", f"urban={PAVEMENT}", *words]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout or result.stderr


def test_the_list_is_the_librarys():
    options = ["--units-columns", "Condition=state", "-o", "work.xlsx", "--episodes", "3", "--json"]
    record = json.loads(run(*QUESTION, *options))
    fleet = lpmdp.Fleet(
        dict.fromkeys(["rural", "urban"], lpmdp.read(PAVEMENT)), "units.csv", columns={"Condition": "state"}
    )
    plan = lpmdp.solve(fleet, lpmdp.Horizon(4), minimize="user_cost", limits=[lpmdp.each_period("spending") <= 60000])
    work = pd.read_excel("work.xlsx")
    pd.testing.assert_frame_equal(work, plan.allocate(metrics=["spending"]), check_dtype=False)
    assert work["road"][0] == "=A1" and record["objective"] == plan.objective
    assert sum(own["units"] for own in record["actions"]) == 8
    assert record["simulation"]["mean"] == plan.simulate(episodes=3, seed=0).mean("user_cost")


def test_errors_speak_of_flags():
    assert "--units-columns" in run(*QUESTION, status=2)
    assert "would destroy the input" in run(*QUESTION, "-o", "units.csv", status=2)
    assert "For the model 'rural'" in run("--average", "--minimize", "noise", status=2)
    odd = [*QUESTION[:-1], "spending == 60001 in each period", "--units-columns", "Condition=state"]
    assert "--surely ''" in run(*odd, status=1) and "Allocation for the first period" in run(*odd, "--surely", "")
