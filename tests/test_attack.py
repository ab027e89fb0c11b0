"""Every criterion and method, with and without limits, against enumeration in exact fractions."""

from collections import Counter

import attack
import pytest
from attack import FAMILIES, judge, run, trial

from lpmdp.backends import size

BACKENDS = {
    "dense": {},
    "sparse": {"TINY_STATES": 0},
    "compiled": {"SMALL_STATES": 0, "MODEST_STATES": 0},
}


@pytest.mark.parametrize("first", range(0, 720, 120))
@pytest.mark.parametrize("backend", BACKENDS)
def test_no_answer_lies_outside_its_certificate(monkeypatch, backend, first):
    for name, value in BACKENDS[backend].items():
        monkeypatch.setattr(size, name, value)
    monkeypatch.setattr(attack, "SECONDS", None)
    outcomes, first = Counter(), first + 720 * list(BACKENDS).index(backend)
    for seed in range(first, first + 120):
        case, options, extreme = trial(seed)
        outcome = judge(case, **options)
        assert extreme or outcome != "refused", f"seed {seed}"
        outcomes[outcome] += 1
    assert outcomes["solved"] > 80


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", ["edge", "check", "occupancy"])
def test_no_verdict_remedy_or_occupancy_is_false(monkeypatch, backend, family):
    for name, value in BACKENDS[backend].items():
        monkeypatch.setattr(size, name, value)
    monkeypatch.setattr(attack, "SECONDS", None)
    first = 120 * list(BACKENDS).index(backend)
    for seed in range(first, first + 120):
        numbers, outcome = run(family, seed)
        assert numbers == "extreme" or outcome not in ("refused", "unproven"), f"seed {seed}"


@pytest.mark.parametrize("family", [family for family in FAMILIES if family.startswith("large")])
def test_an_enlarged_model_has_the_same_answers(monkeypatch, family):
    monkeypatch.setattr(attack, "SIZES", (160, 1100, 3200))
    monkeypatch.setattr(attack, "SECONDS", None)
    for seed in range(20):
        assert run(family, seed)[1] not in ("refused", "unproven"), f"seed {seed}"
