import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import lpmdp
from lpmdp import Average, Discounted, Horizon, Total, each_period, expected, gallery, probability
from lpmdp.cli import main
from lpmdp.gallery.pomdps import tiger

PLANT = Path(__file__).parents[2] / "examples" / "maintenance.csv"
PLAN = ["plant.csv", "--discount", 0.95, "--start", "new"]
WALK = "state,action,next_state,probability,cost\n1,walk,2,1,3\n1,jump,3,0.8,1\n1,jump,4,0.2,1\n2,walk,3,1,3\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(PLANT, "plant.csv")
    Path("walk.csv").write_text(WALK)


def run(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout or result.stderr


def answer(*words, **options):
    return json.loads(run(*words, "--json", **options), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("flags", "criterion", "question"),
    [
        (["--discount", 0.9, "--method", "value-iteration"], Discounted(0.9), {}),
        (["--average", "--limit", "downtime <= 0.08"], Average(), {"limits": [expected("downtime") <= 0.08]}),
        (["--horizon", 5, "--discount", 0.5, "--maximize", "cost"], Horizon(5, 0.5), {"maximize": "cost"}),
        (
            ["--horizon", 9, "--limit", "downtime <= 0.1 in each period"],
            Horizon(9),
            {"limits": [each_period("downtime") <= 0.1]},
        ),
        (["--horizon", 9, "--limit", "P(failed) <= 15%"], Horizon(9), {"limits": [probability("bad") <= 0.15]}),
        (["--until", "bad", "--label", "bad=failed"], Total("bad"), {}),
        (
            ["--total", "--terminal", "failed", "--minimize", "cost + 9 downtime"],
            Total("bad"),
            {"minimize": expected("cost") + 9 * expected("downtime")},
        ),
        (
            ["--discount", 0.9, "--deterministic", "--limit", "downtime<=0.7"],
            Discounted(0.9),
            {"deterministic": True, "limits": [expected("downtime") <= 0.7]},
        ),
    ],
)
def test_flags_ask_what_the_library_would_be_asked(flags, criterion, question):
    solution = lpmdp.solve(lpmdp.read(PLANT, labels={"bad": "failed"}), criterion, start="new", **question)
    record = answer("solve", "plant.csv", "--start", "new", *flags)
    assert record["objective"] == pytest.approx(solution.objective)
    assert len(record["limits"]) == len(solution.limits)
    assert f"Objective: {solution.objective:.6g} from state new" in run("solve", "plant.csv", "--start", "new", *flags)


def test_integer_states():
    ask = ["solve", "walk.csv", "--total", "--label", "end=3, 4", "--terminal", "end", "--start", 1]
    assert answer(*ask, "--limit", "P(4) <= 0.1")["objective"] == pytest.approx(3.5)
    ask = ["solve", "walk.csv", "--total", "--terminal", 3, "--terminal", 4]
    assert answer(*ask, "--start", "1=0.25", "--start", "2=0.75")["objective"] == pytest.approx(2.5)


def test_tuple_states_and_a_declared_discount():
    lpmdp.write(gallery.gridworld(), "grid.csv")
    run("convert", "grid.csv", "grid.npz", "--discount", 0.95, "--label", "top=(0,0),(0, 1)", "--start", "0,2")
    assert lpmdp.read("grid.npz").labels["top"].nonzero()[0].tolist() == [0, 1]
    assert round(answer("solve", "grid.npz")["objective"], 3) == 0.968
    assert round(answer("solve", "grid.npz", "--start", "(3, 0)")["objective"], 3) == 0.703
    assert answer("info", "grid.npz", "--terminal", "top", "--terminal", "3,3")["terminal"] == 5


def test_info():
    Path("m.csv").write_text(WALK + "3,stay,3,1,0\n4,go,5,1,0\n5,go,4,1,0\n6,go,1,1,0\n")
    text = " ".join(run("info", "m.csv", "--start", 1).split())
    assert "unreachable 1 [6]" in text and "closed classes 2" in text and "of 2 [4, 5]" in text
    assert answer("info", "m.csv", "--terminal", 3)["closed_classes"] == 1


def test_a_saved_plan_passes_its_check_and_an_edited_one_fails():
    run("solve", *PLAN, "--output", "plan.csv", "--plot", "plan.png")
    assert Path("plan.png").read_bytes().startswith(b"\x89PNG")
    assert answer("check", *PLAN, "--policy", "plan.csv", "--values", "plan.csv", "--q", "plan.csv")["ok"]
    pd.read_csv("plan.csv").groupby("state").head(1)[["state", "action"]].to_csv("lazy.csv")
    assert "awaiting parts" in run("check", *PLAN, "--policy", "lazy.csv", status=1)
    timed = ["plant.csv", "--horizon", 4]
    run("solve", *timed, "--output", "plan.json")
    assert answer("check", *timed, "--policy", "plan.json", "--values", "plan.json", "--q", "plan.json")["ok"]


def test_cross_check_and_frontier():
    assert "dual_lp" in run("cross-check", *PLAN, "--plot", "methods.svg")
    corners = answer("frontier", *PLAN, "--against", "downtime", "-o", "curve.csv", "--plot", "curve.pdf")["corners"]
    assert corners[-1][1] == pytest.approx(answer("solve", *PLAN)["objective"])
    assert pd.read_csv("curve.csv").level.tolist() == pytest.approx([level for level, _ in corners])


def test_a_frontier_against_something_of_which_more_is_better():
    question = ["walk.csv", "--total", "--start", 1, "--terminal", 3, "--terminal", 4, "--against", "P(3)"]
    corners = answer("frontier", *question, "--more-is-better")["corners"]
    assert corners == [pytest.approx([1, 6]), pytest.approx([0.8, 1])]
    assert "Less P(3) is taken to be better" in run("frontier", *question)


def test_a_probability_in_a_pomdp():
    lpmdp.write(tiger(), "tiger.pomdp")
    question = ["--label", "left=tiger-left", "--maximize", "P(left)", "--horizon", 2, "--output", "vectors.csv"]
    assert answer("solve", "tiger.pomdp", *question, "--plot", "belief.png")["objective"] == pytest.approx(1 - 0.5**3)


def test_a_pomdp():
    lpmdp.write(tiger(), "tiger.pomdp")
    record = answer("solve", "tiger.pomdp", "--output", "vectors.csv", "--plot", "belief.png")
    assert round(record["objective"], 2) == 19.37 and record["converged"] and record["first_action"] == "listen"
    assert pd.read_csv("vectors.csv").groupby("vector").value.mean().max() == pytest.approx(record["objective"])
    assert answer("solve", "tiger.pomdp", "--horizon", 1, "--start", "tiger-left")["objective"] == pytest.approx(10)
    assert answer("solve", "tiger.pomdp", "--observed")["objective"] == pytest.approx(200)
    assert answer("info", "tiger.pomdp")["observations"] == 2
    assert "--limit" in run("solve", "tiger.pomdp", "--limit", "reward <= 1", status=2)
    assert "--observed" in run("cross-check", "tiger.pomdp", status=2)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([*PLAN, "--limit", "downtime <= 0"], 1, "downtime"),
        (["plant.csv", "--total"], 1, "--average"),
        ([*PLAN, "--time-limit", 0], 1, "--time-limit"),
        (["plant.csv"], 2, "--discount G"),
        (["plant.csv", "--discount", 1], 2, "Use --total for"),
        (["plant.csv", "--total", "--average"], 2, "Give one"),
        ([*PLAN, "--discount", 0.9], 2, "Give it once"),
        (["plant.csv", "--discount", 0.9, "--limit", "downtime <= 1"], 2, "--start 'new'"),
        ([*PLAN, "--limit", "P(failed) <= 0.1"], 2, "--total or --horizon N"),
        ([*PLAN, "--start", "wron"], 2, "Did you mean 'worn'"),
        ([*PLAN, "--label", "bad=failed,wron"], 2, "Did you mean 'worn'"),
        ([*PLAN, "--terminal", "wron"], 2, "Did you mean 'worn'"),
        (["walk.csv", "--total"], 2, "--terminal"),
        (["walk.csv", "--total", "--terminal", 3, "--terminal", 44], 2, "no state '44'"),
        (["absent.csv", "--total"], 2, "absent.csv"),
        ([*PLAN, "--output", "./plant.csv"], 2, "destroy"),
        ([*PLAN, "--output", "plan.doc"], 2, ".xlsx"),
        ([*PLAN, "--plot", "nowhere/plan.png"], 2, "no folder"),
    ],
)
def test_failures(words, status, message):
    result = CliRunner().invoke(main, ["solve", *map(str, words)], catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (status, "") and message in result.stderr
    assert Path("plant.csv").read_bytes() == PLANT.read_bytes()


def test_the_advice_on_names_can_be_followed():
    Path("bins.csv").write_text("state,action,next_state,probability,cost\n# 1,ship,dock,1,50\ndock,wait,dock,1,1\n")
    words = ["solve", "bins.csv", "--discount", 0.5, "--start", "# 1"]
    assert "give --exact-names," in run(*words, status=2)
    assert answer(*words, "--exact-names")["objective"] == pytest.approx(51)


def test_ctrl_c(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(lpmdp, "solve", interrupted)
    assert run("solve", *PLAN, status=130) == "Interrupted.\n"


@pytest.mark.parametrize(
    ("words", "heavy"),
    [(["--help"], {"numpy"}), (["solve", *PLAN, "--limit", "downtime <= 1.5"], {"cvxpy", "numba", "matplotlib"})],
)
def test_a_small_job_loads_nothing_heavy(words, heavy):
    command = [sys.executable, "-X", "importtime", "-m", "lpmdp", *map(str, words)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.split("|")[-1].strip() for line in lines}
    assert "click" in loaded and not loaded & heavy


@pytest.mark.parametrize("exact", [[], ["--exact"]])
def test_a_proof_is_checked_against_the_question_as_typed(exact):
    objective = answer("solve", *PLAN, "--limit", "downtime <= 1.5", "-o", "proof.npz")["objective"]
    checking = ["verify", "plant.csv", "proof.npz", *PLAN[1:], *exact]
    found = answer(*checking, "--limit", "downtime <= 1.5")
    assert (found["lower"], found["upper"]) == pytest.approx((objective, objective), rel=1e-9)
    assert "from 'new', subject to downtime <= 1.5\nThe proof holds" in run(*checking, "--limit", "downtime <= 1.5")
    assert "may break the limit 'downtime'" in run(*checking, "--limit", "downtime <= 1.4", status=1)
    assert "holds a proof" in run("solve", "proof.npz", "--average", status=2)

    run("solve", *PLAN, "--limit", "cost <= 1", "-o", "proof.npz", status=1)
    assert "no feasible policy" in run(*checking, "--limit", "cost <= 1")
    run(*checking, "--limit", "cost <= 1000", status=1)
    assert "no proof" in run("frontier", *PLAN, "--against", "downtime", "-o", "f.npz", status=2)


def test_rates_ratios_and_averages_per_unit():
    rows = "up,run,down,0.5,0,6\ndown,quick,up,4,3,0\ndown,slow,up,1,1,0\n"
    Path("pump.csv").write_text("state,action,next_state,rate,cost,accrual:output\n" + rows)
    # A cycle runs for 2 units of time and makes 12. Its repair takes 1/4 and costs 3, or takes 1 and costs 1.
    assert answer("solve", "pump.csv", "--average", "--maximize", "output")["objective"] == pytest.approx(12 / 2.25)
    assert answer("solve", "pump.csv", "--per", "time")["objective"] == pytest.approx(1 / 3)
    assert answer("solve", "pump.csv", "--average", "--minimize", "cost / output")["objective"] == pytest.approx(1 / 12)
    thrifty = answer("solve", "pump.csv", "--average", "--maximize", "output", "--limit", "cost / output <= 1 / 6")
    assert thrifty["objective"] == pytest.approx(12 / 2.625)
    assert "total rates     from 0.5 to 4" in run("info", "pump.csv")
    assert "ask different questions" in run("solve", "pump.csv", "--per", "time", "--total", status=2)


def test_a_worst_case_is_called_one():
    from lpmdp.plot.subject import Subject

    run("solve", *PLAN, "--l1", 0.1, "-o", "proof.npz")
    assert "at worst over L1(0.1)" in run("verify", *PLAN, "proof.npz", "--l1", 0.1)
    assert "Give one of them" in run("solve", *PLAN, "--confidence", 0.9, "--nominal", status=2)
    drawn = Subject(lpmdp.solve(lpmdp.read(PLANT), Discounted(0.9), uncertainty=lpmdp.L1(0.1)), None)
    assert [drawn.values(name)[0] for name in (None, "cost")] == ["cost at worst", "cost on the model as given"]
