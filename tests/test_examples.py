"""Runs the example scripts from another folder, and checks their answers independently."""

import runpy
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lpmdp

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, lines=10):
        script = EXAMPLES / f"{name}.py"
        assert len(script.read_text().splitlines()) <= lines
        return runpy.run_path(str(script)), capsys.readouterr().out

    return run


def test_frozen_lake(run):
    assert "Objective: 98.1927" in run("frozen_lake")[1]


def test_pavement(run):
    names, printed = run("pavement")
    roads = names["roads"]
    options = [[action for state, action in roads.pairs if state == own] for own in roads.states]
    plans = (lpmdp.evaluate(roads, list(actions), lpmdp.Average()).measure for actions in product(*options))
    best = min(m("user_cost") for m in plans if m("spending") <= 7000 and m("sound") >= 0.6 and m("bad") <= 0.1)
    assert f"Objective: {best:.6g}" in printed and "Policy: deterministic" in printed


def test_delay_against_power(run, tmp_path):
    corners = run("delay_against_power")[0]["curve"].corners
    # The slowest server throughout makes this an M/M/1 queue with 20 places.
    shares = (0.3 / 0.35) ** np.arange(21)
    assert corners[0] == pytest.approx((0.35**2, np.arange(21) @ shares / shares.sum() / 0.3))
    assert (tmp_path / "delay_against_power.png").read_bytes().startswith(b"\x89PNG")


def test_service_level(run):
    names, printed = run("service_level")
    program = lpmdp.formulate(names["shop"], lpmdp.Horizon(6), limits=[lpmdp.each_period("stockout") <= 0.05])
    assert f"Objective: {program.problem.solve('HIGHS'):.6g}" in printed


def test_grade_q_table(run):
    names, printed = run("grade_q_table")
    lake, criterion = names["lake"], lpmdp.Discounted(0.99)
    earned = lpmdp.evaluate(lake, names["q"].argmax(axis=1), criterion).measure("reward")
    assert f"Regret: {lpmdp.solve(lake, criterion).objective - earned:.6g}" in printed and "wrong actions" in printed


def test_shop(run, tmp_path):
    names = run("shop", lines=30)[0]
    shop, plan = names["shop"], names["plan"]
    cost, sold, demand = (shop.metrics[name] for name in ("cost", "sold", "demand"))
    # By duality, the optimum is the least average cost once each unit short of the fill rate is charged its price.
    priced = cost + plan.limits["fill"].price / plan.measure("demand") * (0.95 * demand - sold)
    totals = [np.zeros(shop.n_states)]
    for _ in range(12 * 20):
        totals.append(np.minimum.reduceat(priced + shop.transitions @ totals[-1], shop.dynamics.offsets[:-1]))
    assert (totals[-1] - totals[-13]) / 12 == pytest.approx(plan.objective, rel=1e-6)
    assert plan.measure("sold") / plan.measure("demand") == pytest.approx(0.95)
    assert (tmp_path / "shop.png").read_bytes().startswith(b"\x89PNG")


def test_screening(run, tmp_path):
    names = run("screening", lines=30)[0]

    @cache
    def best(year, health, years):
        def worth(test):
            if year == 60:
                return 0
            alive = 1 - names["dying"][year] - 0.2 * (health == "late")
            found = (
                alive * (health == "well") * names["onset"][year] * (0.7 * (years + 1) if test else 0.2 + 0.15 * years)
            )
            qaly, cost = (
                (0.6 if health == "late" else 0.9) - 0.001 * test,
                400 * test + found * (12e3 if test else 45e3),
            )
            later = found * best(year + 1, "cured" if test else "late", 0)
            later += (alive - found) * best(year + 1, health, 0 if test or health != "well" else min(years + 1, 9))
            return 30_000 * 0.985**year * qaly - 0.96**year * cost + later

        return max(worth(False), worth(True))

    assert names["plan"].objective == pytest.approx(best(0, "well", 0), rel=1e-12)
    assert (tmp_path / "screening.png").read_bytes().startswith(b"\x89PNG")


def test_ward(run, tmp_path):
    plan = run("ward", lines=30)[0]["plan"]
    # A birth-death chain, in which a planned patient is admitted with the policy's chance.
    admitted = np.array([plan.policy[patients,].get("admit", 0) for patients in range(51)])
    shares = np.append(1, np.cumprod((6 + 4 * admitted[:-1]) / (np.arange(1, 51) / 5)))
    shares /= shares.sum()
    assert shares[-1] == pytest.approx(0.005) and plan.objective == pytest.approx(4 * shares @ (1 - admitted))
    assert (np.diff(admitted) <= 0).all(), "trunk reservation is known to be optimal"
    assert (tmp_path / "ward.png").read_bytes().startswith(b"\x89PNG")


def test_road_agency(run, tmp_path):
    names = run("road_agency", lines=15)[0]
    work, plan = pd.read_csv(tmp_path / "work.csv"), names["plan"]
    prices = pd.read_csv(EXAMPLES / "pavement.csv").groupby(["state", "action"])["spending"].first()
    assert 0.999 * 3e6 < work["lane-km"] @ prices[list(zip(work["state"], work["action"]))].to_numpy() <= 3e6
    assert 0 < names["runs"].distance < 0.005 * plan.objective
    assert (tmp_path / "road_agency.png").read_bytes().startswith(b"\x89PNG")


def test_policy_from_log(run):
    names, printed = run("policy_from_log")
    truth = lpmdp.read(EXAMPLES / "maintenance.csv", start="new")  # the log was drawn from it
    policies = ({state: names[name].policy[state] for state in truth.states} for name in ("estimate", "safe"))
    estimate, safe = (lpmdp.evaluate(truth, policy, lpmdp.Discounted(0.95)) for policy in policies)
    assert (
        safe.measure("downtime") < 2.5 < estimate.measure("downtime") and safe.measure("cost") < names["safe"].objective
    )
    assert "for the estimate only" in printed and "meets the limits on every model" in printed
